"""The metrics, and the statistics that compare two models' scores."""
