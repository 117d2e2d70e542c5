"""A base's own processor, which gives a prompt its media's placeholders."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, get_args

import numpy as np
from torch import Tensor

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_json, hex_of
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import first_line, quiet
from soupctl_reconcilers.llm.data.sequence import Ids
from soupctl_reconcilers.llm.data.template import UnusableRowError
from soupctl_reconcilers.llm.media.files import read_clip, read_image
from soupctl_reconcilers.llm.media.items import ITEMS, Item
from soupctl_reconcilers.llm.model.loading import load_config, load_processor
from soupctl_reconcilers.records.record import MARK, Medium, Message, Modality

_TEXT = ("input_ids", "attention_mask")
_REMEMBERED_PROMPTS = 4096


class Processor:
    def __init__(
        self, base: Callable[[], Base], render: Callable[[Sequence[Message]], str]
    ) -> None:
        """`render` gives the prompt for some turns, with the template's placeholders."""
        self._base, self._render = base, render
        self._numbers: dict[str, int] = {}
        self._ids = lru_cache(_REMEMBERED_PROMPTS)(self._expand)

    @property
    def base(self) -> Base:
        return self._base()

    @cached_property
    def placeholders(self) -> set[int]:
        if not any(self.base.folder.glob("*processor_config.json")):
            return set()
        tokens = (getattr(self._config, f"{each}_token_id", None) for each in get_args(Modality))
        return {token for token in tokens if token is not None}

    def ids(self, prompt: str, media: Sequence[Medium]) -> Ids:
        return self._ids(prompt, tuple((each["type"], each["digest"]) for each in media))

    def alone(self, media: Sequence[Medium]) -> dict[str, Tensor]:
        """Return the model's inputs for a prompt of each, which are all of one modality."""
        turns = [Message(role="user", content=MARK, media=[medium]) for medium in media]
        return self._process([self._render([turn]) for turn in turns], [[m] for m in media])

    def _expand(self, prompt: str, pairs: tuple[tuple[Modality, str], ...]) -> Ids:
        media = [Medium(type=modality, digest=digest) for modality, digest in pairs]
        inputs = self._process([prompt], [media])
        numbers = [self._number(each, inputs if len(media) == 1 else None) for each in media]
        ids = inputs["input_ids"][0].numpy().astype(np.int32)
        for token in {ITEMS[number].token for number in numbers}:
            own = [number for number in numbers if ITEMS[number].token == token]
            standing = np.repeat(own, [ITEMS[number].length for number in own])
            if len(standing) != np.count_nonzero(ids == token):
                raise UnusableRowError(
                    "the prompt has other placeholders than those of its media",
                    "remove any such token from its text, or see to the `chatTemplate`",
                )
            ids[ids == token] = standing
        return ids

    def _number(self, medium: Medium, inputs: dict[str, Tensor] | None) -> int:
        """It comes from the digest, so that rows sort alike in every process."""
        if (digest := medium["digest"]) not in self._numbers:
            item = self._item(medium, inputs or self.alone([medium]))
            number = -1 - int(hex_of(digest_json([self.base.digest, digest]))[:8], 16) % 2**31
            while number in ITEMS and not self._is(ITEMS[number], medium):
                number = -1 - (-number % 2**31)
            ITEMS[number], self._numbers[digest] = item, number
        return self._numbers[digest]

    def _is(self, item: Item, medium: Medium) -> bool:
        return (item.processor.base.digest, item.medium) == (self.base.digest, medium)

    def _item(self, medium: Medium, inputs: dict[str, Tensor]) -> Item:
        ids, token = inputs["input_ids"], self._token(medium["type"])
        if not (is_its := ids == token).any():
            problem = f"the chat template does not render the {medium['type']}"
            raise UnusableRowError(problem, "set `Model.spec.chatTemplate` to one that does")
        given = {name: value for name, value in inputs.items() if name not in _TEXT}
        by_token = {n: v for n, v in given.items() if n.endswith("token_type_ids") or "cross" in n}
        types = {
            name: int(value.flatten()[is_its[0].nonzero()[0]]) for name, value in by_token.items()
        }
        if not all(value.equal(is_its * types[name]) for name, value in by_token.items()):
            raise SoupError(
                "this model attends to its media in a way that soupctl does not know",
                "train it with a `command` of your own",
            )
        values = sum(value.numel() for value in given.values() if value.is_floating_point())
        grids = {name: value for name, value in given.items() if name.endswith("grid_thw")}
        return Item(self, medium, token, int(is_its.sum()), values, types, grids)

    def _token(self, modality: Modality) -> int:
        if (token := getattr(self._config, f"{modality}_token_id", None)) is None:
            raise UnusableRowError(f"the model takes no {modality}", "name a base that does")
        return int(token)

    @quiet()
    def _process(self, prompts: list[str], media: list[list[Medium]]) -> dict[str, Tensor]:
        for modality in {medium["type"] for each in media for medium in each}:
            self._token(modality)
        processor, blobs, given = self._processor, self.base.blobs, dict[str, Any]()
        images = [
            [read_image(blobs(m["digest"])) for m in ms if m["type"] == "image"] for ms in media
        ]
        if any(images):
            given["images"] = images
        if clips := [m["digest"] for each in media for m in each if m["type"] == "audio"]:
            extractor = processor.feature_extractor
            rate, most = extractor.sampling_rate, getattr(extractor, "n_samples", None)
            given |= {"audio": [read_clip(blobs(clip), rate, most) for clip in clips]}
            given |= {"sampling_rate": rate}
        given |= {"padding": True} if len(prompts) > 1 else {}
        try:
            return dict(
                processor(text=prompts, add_special_tokens=False, return_tensors="pt", **given)
            )
        except Exception as error:  # Each family's processor fails in its own way.
            raise UnusableRowError(
                f"the model's processor fails ({first_line(error)[:200]})",
                "mend the rows, or see to `Model.spec.processorArgs`",
            ) from error

    @cached_property
    def _config(self) -> Any:
        return load_config(self.base)

    @cached_property
    def _processor(self) -> Any:
        return load_processor(self.base)
