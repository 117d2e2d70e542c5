"""Signed releases, wherever they are: their layout, signing, verifying and destinations."""
