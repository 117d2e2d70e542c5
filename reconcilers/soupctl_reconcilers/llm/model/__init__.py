"""Loading a base, and the LoRA layers on it."""

import soupctl_reconcilers.llm.no_hub_kernels  # noqa: F401
