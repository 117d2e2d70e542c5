"""Running a user's own trainer or data script."""
