"""Training: the run, its loop, and a module for each method."""

import soupctl_reconcilers.llm.no_hub_kernels  # noqa: F401
