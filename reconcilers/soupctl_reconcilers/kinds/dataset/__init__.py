"""kind: Dataset. Finds the files, snapshots their records, checks them and holds the pin."""
