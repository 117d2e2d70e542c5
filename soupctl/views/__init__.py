"""Results as text, Markdown and JSON. A view decides nothing."""
