"""What would go wrong on a GPU, as far as a CPU can show it."""

from contextlib import nullcontext
from functools import partial
from weakref import WeakSet

import pytest
import torch

from soupctl_crds.adapter import Execution
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.data.collator import collate, token_losses
from soupctl_reconcilers.llm.data.sequence import Tokens
from soupctl_reconcilers.llm.kernels import trials
from soupctl_reconcilers.llm.memory.dimensions import read_dimensions
from soupctl_reconcilers.llm.memory.footprint import (
    Device,
    Footprint,
    Lengths,
    require_room_on_the_host,
)
from soupctl_reconcilers.llm.model import fallback, loading, lora
from soupctl_reconcilers.llm.model.pinning import Slabs
from soupctl_reconcilers.llm.train import objective
from tests.llm.runs import Watcher, files, run, spec


@pytest.fixture
def crowded(monkeypatch):
    """A device on which a pass fails, once it is half done, unless `fits` says that it does."""

    def crowd(fits):
        def token_nll(model, inputs, *more):
            done = stock(model, inputs, *more)
            if not fits(model, inputs["input_ids"].numel()):
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
            return done

        monkeypatch.setattr(objective, "token_nll", token_nll)

    stock = objective.token_nll
    return crowd


def test_a_step_that_runs_out_of_memory_is_taken_again_in_smaller_packs(base, tmp_path, crowded):
    settings = {"rows": 48, "batchSize": 16, "lora": {"dropout": 0.0}}
    plain = run(base, tmp_path / "plain", **settings)
    crowded(lambda _, tokens: tokens < 100)
    smaller = run(base, tmp_path / "smaller", **settings)
    assert smaller.execution.pack_tokens <= 128
    assert dict(smaller.curve) == pytest.approx(dict(plain.curve), rel=1e-4)

    with pytest.raises(Cancelled):
        run(base, tmp_path / "resumed", progress=Watcher(stop_at=2), **settings)
    crowded(lambda *_: True)
    assert run(base, tmp_path / "resumed", **settings).execution == smaller.execution
    assert files(tmp_path / "resumed") == files(tmp_path / "smaller")


def test_then_it_recomputes_unless_that_is_ruled_out(base, tmp_path, crowded):
    crowded(lambda model, _: model.is_gradient_checkpointing)
    assert run(base, tmp_path / "a").execution.activation_checkpointing
    with pytest.raises(SoupError, match="ran out of memory while training"):
        run(base, tmp_path / "b", execution={"activationCheckpointing": False})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"quantization": "4bit"},
        {"quantization": "4bit", "lora": {"dropout": 0.1}},
        {"lora": {"useDora": True}},
        {"lora": {"useDora": True, "dropout": 0.1}},
    ],
    ids=str,
)
def test_the_estimate_covers_what_autograd_keeps_of_each_token(tmp_path, settings):
    trials.tiny_base(layers=12).save_pretrained(tmp_path)
    train = spec(precision="bf16", **settings)
    model = loading.load_model(Base(tmp_path, str(tmp_path)), "bf16", train.quantization)
    adapted = lora.attach(model, train.lora, 0).train()

    def kept(tokens):
        saved, ids = WeakSet(), torch.arange(tokens).numpy()

        def note(tensor):
            saved.add(held := partial(tensor.detach().untyped_storage))
            return held

        [micro] = collate(adapted, [Tokens(ids, ids == tokens - 1)], "prefix-tree", tokens)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda _: None):
            losses = token_losses(adapted, micro)
        assert losses.requires_grad
        sizes = {held().data_ptr(): held().nbytes() for held in saved}
        lengths = Lengths(1, tokens, tokens, tokens, 1, 0, 0, 1, 1)
        device = Device(True, "bf16", None)
        estimate = Footprint(read_dimensions(tmp_path), train, train.lora, lengths, device)
        return sum(sizes.values()), estimate._activations(tokens, False)

    (few, few_estimated), (many, many_estimated) = kept(32), kept(64)
    assert 1 <= (many_estimated - few_estimated) / (many - few) < 1.8


def test_an_offloaded_base_pins_little_more_than_its_size_and_only_where_that_fits(base):
    layer = [(4096, 4096), (1024, 4096), (1024, 4096), (4096, 4096), *[(14336, 4096)] * 3]
    weights = [torch.rand(rows // 64, columns // 64).bfloat16() for rows, columns in layer * 32]
    total, pinned = sum(weight.nbytes for weight in weights), []

    def allocate(size):
        pinned.append(1 << (size - 1).bit_length())
        return torch.empty(size, dtype=torch.uint8)

    assert all(map(torch.equal, weights, [*map(Slabs(total, allocate).keep, weights)]))
    assert sum(pinned) < 1.03 * total
    gpu, dims = Device(False, "bf16", None), read_dimensions(base.folder)
    with pytest.raises(SoupError, match="of the host's memory"):
        require_room_on_the_host(dims, Execution(offload="cpu"), gpu, dims.layered)


@pytest.mark.parametrize(
    ("capability", "is_usable"), [((7, 0), False), ((7, 5), True), ((8, 9), True), ((13, 0), True)]
)
def test_a_gpu_that_torch_has_no_kernels_for_is_refused(monkeypatch, capability, is_usable):
    built_for = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
    answers = {"is_available": True, "get_arch_list": built_for, "get_device_name": "Tesla V100"}
    for name, answer in (answers | {"get_device_capability": capability}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    if is_usable:
        machine.require_usable("cuda")
    else:
        with pytest.raises(SoupError, match="no kernels for the Tesla V100"):
            machine.require_usable("cuda")


def test_a_gpu_without_bf16_is_advised_fp16(base):
    dims, train = read_dimensions(base.folder), spec()

    def on(precision, free=None):
        device = Device(False, precision, free, half="fp16")
        return Footprint(dims, train, train.lora, Lengths.bound(train), device)

    least = min(fit.peak for fit in on("fp16").candidates(Execution()))
    with pytest.raises(SoupError) as refusal:
        on("fp32", least).fit(Execution())
    assert "`precision: fp16`" in refusal.value.diagnostics[0].remedy


def test_a_base_that_was_saved_quantized_is_loaded_onto_the_device(base, tmp_path, monkeypatch):
    loading.load_model(base, "fp32", "4bit").save_pretrained(tmp_path)
    asked, stock = [], loading._read
    monkeypatch.setattr(loading, "_read", lambda *a, **k: asked.append(k) or stock(*a, **k))
    loading.load_model(Base(tmp_path, str(tmp_path)), "fp32")
    assert asked == [{"device_map": {"": machine.device()}}]
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_rounding_to_8_bits_does_not_pass_for_a_fault_of_the_tree(tmp_path, monkeypatch):
    trials.tiny_base(layers=4).save_pretrained(tmp_path)
    model = loading.load_model(Base(tmp_path, str(tmp_path)), "fp32", "8bit")
    nudge = lambda _, __, states: states * (1 + 1e-5 * torch.randn_like(states))  # noqa: E731
    model.get_input_embeddings().register_forward_hook(nudge)
    assert fallback.why_padded(model, 100) is None
    monkeypatch.setattr(fallback, "_unrounded", lambda _: nullcontext())
    assert "other logits" in fallback.why_padded(model, 100)
