"""A folder for each kind. They know each other only by their outputs in the lock."""
