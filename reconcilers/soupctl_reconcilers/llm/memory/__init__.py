"""How much memory a model needs, worked out without torch."""
