"""`trace`: where a dataset, a model, an adapter or a row has ended up."""
