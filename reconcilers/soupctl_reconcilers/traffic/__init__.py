"""Production logs, and the verdict that they give on a canary."""
