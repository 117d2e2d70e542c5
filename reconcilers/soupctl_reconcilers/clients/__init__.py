"""Talking to other services: HTTP, the Hub, buckets and OCI registries."""
