"""Whether a release is what it claims to be. Needs no workspace and no torch."""
