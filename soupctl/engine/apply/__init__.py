"""Carries out a plan, and records what came of it."""
