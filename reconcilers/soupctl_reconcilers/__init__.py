"""What each kind does, and the libraries beneath the kinds. Private to soupctl."""

__version__ = "0.1.0"
