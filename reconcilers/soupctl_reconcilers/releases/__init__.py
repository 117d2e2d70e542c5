"""What is published: versions, their layout and signatures, channels and withdrawals."""
