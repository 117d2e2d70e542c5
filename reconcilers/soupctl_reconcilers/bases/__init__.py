"""The files of a base model: which ones count, and where they are on this machine."""
