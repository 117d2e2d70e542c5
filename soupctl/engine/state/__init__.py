"""What is recorded: the lock, and who may write it."""
