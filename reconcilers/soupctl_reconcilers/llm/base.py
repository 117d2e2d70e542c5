"""A base model as it lies on this machine. Importing this does not import torch."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Base:
    folder: Path
    digest: str
    """Of the folder's contents and the chat template: the key for anything cached."""
    chat_template: str | None = None
    """Stands in for the model's own."""
    trust_remote_code: bool = False
