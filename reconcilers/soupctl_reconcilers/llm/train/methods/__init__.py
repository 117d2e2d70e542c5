"""A module for each method. `llm/methods.py` has the table of them."""
