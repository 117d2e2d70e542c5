"""What a channel leaves behind: a signed pointer at each destination, and a journal."""
