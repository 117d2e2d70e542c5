"""Where training and scoring run. Everything else, signing above all, runs in soupctl itself."""
