"""What several kinds need to know of their inputs: a base's files, an adapter's lineage."""
