"""What each kind does, and the libraries beneath the kinds. Private to soupctl."""

__version__ = "0.3.0"

JSON_FORMAT = "1"
"""Of everything that `-o json` prints. Within it, keys and values are only ever added."""
