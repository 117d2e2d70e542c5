"""Other tools' training configs, as manifests."""
