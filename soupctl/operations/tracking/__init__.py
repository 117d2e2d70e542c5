"""Sends a run's events to experiment trackers."""
