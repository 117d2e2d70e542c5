"""Rows of data: read from the files that people have, into one record model."""
