"""Releases as CNCF ModelPack artifacts in an OCI registry."""
