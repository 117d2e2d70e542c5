"""Getting a model's answers to conversations, from weights here or from an endpoint."""
