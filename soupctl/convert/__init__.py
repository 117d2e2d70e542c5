"""`convert`: manifests from the config of another trainer."""
