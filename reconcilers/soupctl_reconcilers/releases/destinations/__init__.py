"""Where releases are published: a folder, an OCI registry, a bucket or the Hub."""
