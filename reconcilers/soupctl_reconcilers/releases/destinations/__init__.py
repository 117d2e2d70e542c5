"""Where releases are published: a folder, an OCI registry, S3 or the Hub."""
