"""Workspaces, plans, applies and the lock. It knows no kind by name."""
