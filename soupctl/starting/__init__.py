"""A first workspace: from a template, from a file of data, or from another tool's config."""
