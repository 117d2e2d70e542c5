"""Compares the config with the state and the world. It writes only to the cache."""
