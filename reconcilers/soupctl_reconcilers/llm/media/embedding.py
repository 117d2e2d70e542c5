"""Gives a model the media that its ids stand for. While its encoder is frozen, that runs once."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from tempfile import TemporaryFile
from typing import IO, Any
from weakref import WeakKeyDictionary

import safetensors.torch
import torch
from torch import Tensor, nn

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.data.sequence import Ids
from soupctl_reconcilers.llm.media.items import ITEMS, Item, items_in, with_placeholders
from soupctl_reconcilers.llm.model.targets import language_model

Inputs = dict[str, Any]
_kept: dict[tuple[object, ...], tuple[int, int]] = {}
"""Where in `_spool` the vectors of a medium are, since all of them may not fit into memory."""
_takes_vectors = WeakKeyDictionary[nn.Module, dict[str, bool]]()
"""For each language model and modality, whether kept vectors give what the stock model does."""


class _FarEnough(Exception):  # noqa: N818 - It is no error.
    pass


def why_padded(model: Any, sequences: Iterable[Ids]) -> str | None:
    """Return why the media of these sequences cannot take the tree; None if they can."""
    items = (item for ids in sequences for item in items_in(ids)) if ITEMS else ()
    first = {item.medium["type"]: item for item in reversed(list(items))}
    for item in first.values():
        if item.token_types or item.grids:
            return "the model gives media a mask or positions of their own"
        if not _is_frozen(model, item):
            return "the model encodes its media in each pass"
    return None


@contextmanager
def embedded(model: Any, inputs: Inputs) -> Iterator[Inputs]:
    """Give the inputs for one pass, which must be made in this block."""
    if not (ITEMS and (items := items_in(inputs["input_ids"].flatten().cpu().numpy()))):
        yield inputs
    elif all(_is_frozen(model, item) for item in items):
        with _with_vectors(model, inputs, items) as given:
            yield given
    else:
        yield as_stock(model, inputs)


def as_stock(model: Any, inputs: Inputs) -> Inputs:
    """Return the inputs as the processor would have given them, with each medium's pixels."""
    if not (ITEMS and (items := items_in(inputs["input_ids"].flatten().cpu().numpy()))):
        return inputs
    given: Inputs = {}
    for modality in {item.medium["type"] for item in items}:
        own = [item for item in items if item.medium["type"] == modality]
        given |= _on_device(model, own[0].processor.alone([item.medium for item in own]))
    given.pop("attention_mask", None)
    return given | inputs | _around(inputs["input_ids"], items)


def adapts_towers(model: Any) -> bool:
    """Return whether an adapter has changed anything but the language model and its head."""
    inner = {*language_model(model).parameters(), *model.get_output_embeddings().parameters()}
    named = (name for name, weight in model.named_parameters() if weight not in inner)
    return any("lora_" in name or "modules_to_save" in name for name in named)


@contextmanager
def _with_vectors(model: Any, inputs: Inputs, items: list[Item]) -> Iterator[Inputs]:
    is_a_medium = inputs["input_ids"] < 0
    vectors = torch.cat([_vectors(model, item) for item in items])

    def scatter(_: nn.Module, __: object, embeddings: Tensor) -> Tensor:
        if embeddings.shape[:-1] != is_a_medium.shape:  # Some models look up one token more.
            return embeddings
        return embeddings.masked_scatter(is_a_medium[..., None], vectors.to(embeddings))

    with model.get_input_embeddings().register_forward_hook(scatter):
        yield inputs | _around(inputs["input_ids"], items)


def _around(ids: Tensor, items: list[Item]) -> Inputs:
    """Return the ids with their placeholders, and what tells the model where its media are."""
    plain = with_placeholders(ids.cpu().numpy())
    given: Inputs = {"input_ids": machine.upload(plain, ids.device)}
    for item in {item.token: item for item in items}.values():
        for name, kind in item.token_types.items():
            given[name] = given.get(name, 0) + kind * (
                (given["input_ids"] == item.token) & (ids < 0)
            )
    for name in {name for item in items for name in item.grids}:
        grids = [item.grids[name] for item in items if name in item.grids]
        given[name] = torch.cat(grids).to(ids.device)
    return given


def _is_frozen(model: Any, item: Item) -> bool:
    """Some models feed a medium to deeper layers too, which one trial shows."""
    known = _takes_vectors.setdefault(language_model(model), {})
    if (modality := item.medium["type"]) not in known:
        known[modality] = not adapts_towers(model) and _agrees(model, item)
    return known[modality]


def _agrees(model: Any, item: Item) -> bool:
    stock = _on_device(model, item.processor.alone([item.medium]))
    hook = language_model(model).register_forward_hook
    expected = _run_until(model, stock, lambda stop: hook(lambda *seen: stop(seen[2][0])))
    number = next(number for number, each in ITEMS.items() if each is item)
    ids = stock["input_ids"].masked_fill(stock["input_ids"] == item.token, number)
    text = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    with _with_vectors(model, text, [item]) as ours:
        found = _run_until(model, ours, lambda stop: hook(lambda *seen: stop(seen[2][0])))
    return torch.equal(found, expected) or bool(
        (found - expected).float().norm()
        <= machine.TOLERANCE[torch.float32] * expected.float().norm()
    )


def _vectors(model: Any, item: Item) -> Tensor:
    """Each is encoded alone, so that its vectors do not depend on the batch that it is in."""
    numbers = model.dtype, str(getattr(model.config, "quantization_config", None))
    key, spool = (item.processor.base.digest, item.medium["digest"], *numbers), _spool()
    if key not in _kept:
        stock = _on_device(model, item.processor.alone([item.medium]))
        hook = language_model(model).register_forward_pre_hook
        embeddings = _run_until(
            model,
            stock,
            lambda stop: hook(lambda *seen: stop(seen[2]["inputs_embeds"]), with_kwargs=True),
        )
        data = safetensors.torch.save({"": embeddings[stock["input_ids"] == item.token].cpu()})
        _kept[key] = spool.seek(0, 2), spool.write(data)
    start, size = _kept[key]
    spool.seek(start)
    return safetensors.torch.load(spool.read(size))[""]


@cache
def _spool() -> IO[bytes]:
    """It has no name, so nothing of a medium outlasts the process."""
    return TemporaryFile()


@torch.no_grad()
def _run_until(
    model: Any, inputs: Inputs, hook: Callable[[Callable[[Tensor], None]], Any]
) -> Tensor:
    """Run the model without dropout, as far as the hook that calls the function it is given."""
    seen, training = list[Tensor](), [each for each in model.modules() if each.training]

    def stop(found: Tensor) -> None:
        seen.append(found)
        raise _FarEnough

    model.eval()
    try:
        with hook(stop), suppress(_FarEnough):
            model(**inputs, use_cache=False)
    finally:
        for module in training:
            module.training = True
    return seen[0]


def _on_device(model: Any, inputs: dict[str, Tensor]) -> Inputs:
    return {
        name: value.to(model.device, model.dtype if value.is_floating_point() else value.dtype)
        for name, value in inputs.items()
    }
