"""`soupctl controller`: the loop of `ci apply`, pulled from a branch."""
