"""The buckets of three clouds. This is the only home of obstore, which is imported on first use."""
