"""Reading files within limits, and writing them so that a kill loses nothing."""
