"""A base model as it lies on this machine. Importing this does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from soupctl_reconcilers.outputs.adapter import LearntTools
from soupctl_reconcilers.records.media import Blobs, no_blobs


@dataclass(frozen=True)
class Base:
    folder: Path
    digest: str
    """Of the folder's contents and of how it is prompted: the key for anything cached."""
    chat_template: str | None = None
    """Stands in for the model's own."""
    trust_remote_code: bool = False
    template_args: Mapping[str, Any] = field(default_factory=dict, hash=False)
    stop_tokens: tuple[str, ...] = ()
    """Beside those that the model declares."""
    tools: LearntTools | None = field(default=None, hash=False)
    """Those of the adapter that it is to be prompted for."""
    processor_args: Mapping[str, Any] = field(default_factory=dict, hash=False)
    blobs: Blobs = field(default=no_blobs, compare=False)
    """Where the media of its rows are."""
