"""Continued pretraining: every token of raw text is predicted."""

from soupctl_reconcilers.llm.data.encoder import Encoder
from soupctl_reconcilers.llm.data.sequence import Example
from soupctl_reconcilers.llm.train.methods.sft import SFT
from soupctl_reconcilers.records.record import Record


class Pretrain(SFT):
    @staticmethod
    def encode(record: Record, encoder: Encoder, max_length: int) -> Example:
        return Example(encoder.chunks(record["text"], max_length))
