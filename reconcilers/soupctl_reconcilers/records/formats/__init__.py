"""File formats. Each gives rows of named cells, and knows nothing of what they mean."""
