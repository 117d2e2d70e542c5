"""Who signs, and how: with a key, or keyless through Sigstore."""
