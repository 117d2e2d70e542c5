"""From records to token ids, and from those to a model's inputs."""

import soupctl_reconcilers.llm.no_hub_kernels  # noqa: F401
