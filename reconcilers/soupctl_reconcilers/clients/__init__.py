"""Talking to other services: HTTP, the Hub, S3 and OCI registries."""
