"""Decoding answers, and scoring given ones."""

import soupctl_reconcilers.llm.no_hub_kernels  # noqa: F401
