"""What is declared: the checkout, its manifests, their graph, and a command's scope in it."""
