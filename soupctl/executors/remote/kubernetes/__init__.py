"""Each training and evaluation as a Kubernetes Job. All data moves through the store."""
