"""Judging an answer, alike for gates, rewards and monitors."""
