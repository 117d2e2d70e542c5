"""A replayed pass computes what a plain one does. Without a GPU, the graphs are doubles."""

from dataclasses import replace

import pytest
import torch
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.inference.decoding import Decoder
from soupctl_reconcilers.llm.kernels import attention, catalog, graphs, in_use, trials
from soupctl_reconcilers.llm.memory.footprint import padded_size
from soupctl_reconcilers.llm.model import loading
from tests.llm import graphs as doubles
from tests.llm.runs import Watcher, files, run
from tests.llm.test_decoding import LIMIT, STOPS, prompts

GRAPHED = {"graphed-training", "graphed-decoding"}


@pytest.fixture
def offer(monkeypatch):
    """Chooses the kernels. Attention gets a tree's compact mask, and widens it, to stay in fp32."""
    if machine.device() != "cuda":
        monkeypatch.setattr(graphs, "Recording", doubles.Recording)
        monkeypatch.setattr(graphs, "rehearse", doubles.rehearse)
    monkeypatch.setattr(attention, "_WIDEST_HEAD", 0)
    wanted = {"fused-lora", "fused-mlp", "triton-attention", "tree-decoding"}
    kernels = [replace(kernel, suits=lambda *_: True) for kernel in catalog.KERNELS]

    def choose(more):
        monkeypatch.setattr(catalog, "KERNELS", [k for k in kernels if k.name in wanted | more])
        monkeypatch.setattr(loading, "_held", {})
        catalog.verdicts.cache_clear()

    choose(GRAPHED)
    yield choose
    catalog.verdicts.cache_clear()


@pytest.mark.parametrize(("method", "bits"), [("sft", None), ("sft", "4bit"), ("grpo", None)])
def test_a_run_of_many_packs_has_the_losses_of_a_plain_one(base, tmp_path, offer, method, bits):
    sampling = {"rewards": [{"builtin": "exactMatch"}], "generations": 4, "maxNewTokens": 4}
    settings = {"rows": 40, "batchSize": 12, "execution": {"packTokens": 100}, "method": method}
    settings |= {"quantization": bits, "precision": "fp32"}
    if method == "grpo":
        settings |= sampling | {"reward": lambda answer, _: len(answer.text)}
    replayed = run(base, tmp_path / "replayed", **settings)
    offer(set())
    plain = run(base, tmp_path / "plain", **settings)
    assert {*replayed.kernels} - {*plain.kernels} == GRAPHED
    assert dict(replayed.curve) == pytest.approx(dict(plain.curve), rel=1e-4)


def test_a_run_with_dropout_resumes_to_the_same_bytes(base, tmp_path, offer):
    settings = {"rows": 40, "batchSize": 12, "lora": {"dropout": 0.3}}
    assert "graphed-training" in run(base, tmp_path / "unbroken", **settings).kernels
    with pytest.raises(Cancelled):
        run(base, tmp_path / "resumed", progress=Watcher(stop_at=2), **settings)
    assert run(base, tmp_path / "resumed", **settings).resumed_from == 2
    assert files(tmp_path / "resumed") == files(tmp_path / "unbroken")


@pytest.mark.parametrize("execution", [{"activationCheckpointing": True}, {"offload": "disk"}])
def test_a_run_that_cannot_be_recorded_trains_without_and_says_so(base, tmp_path, offer, execution):
    assert "graphed-training" not in run(base, tmp_path, execution=execution).kernels


def test_a_model_that_waits_for_the_device_does_without(offer, monkeypatch):
    with trials.apart():
        catalog.install_kernels(model := trials.adapt(trials.tiny_base().to(machine.device())))
    expected = trials.tree(model)
    stock = LlamaRotaryEmbedding.forward
    monkeypatch.setattr(
        LlamaRotaryEmbedding,
        "forward",
        lambda self, x, position_ids: stock(self, x, position_ids + 0 * int(position_ids.max())),
    )
    assert {*in_use(model)} > GRAPHED
    torch.testing.assert_close(trials.tree(model.train()), expected)
    assert len(trials.decoding(model.eval())) == 3
    assert not {*in_use(model)} & GRAPHED


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "quantization_method", "gptq"),
        lambda model: setattr(model.config, "layerdrop", 0.1),
        lambda model: setattr(model, "__class__", type("Remote", (type(model),), {})),
    ],
)
def test_a_model_whose_code_a_graph_might_not_repeat_gets_none(offer, change):
    with trials.apart():
        change(model := trials.adapt(trials.tiny_base().to(machine.device())))
        catalog.install_kernels(model)
    assert "fused-lora" in in_use(model)
    assert not {*in_use(model)} & GRAPHED


def test_a_weight_that_no_pass_reaches_gets_no_gradient(offer):
    with trials.apart():
        model = trials.adapt(trials.tiny_base().to(machine.device()))
        spare = model.get_decoder().spare = torch.nn.Parameter(model.lm_head.weight[0].clone())
        catalog.install_kernels(model)
    nodes = torch.arange(9, device=model.device)[None]
    tree = {"input_ids": nodes, "position_ids": nodes, "attention_mask": nodes[None, None] * 0 + 8}
    model.train().get_decoder()(**tree, use_cache=False).last_hidden_state.sum().backward()
    assert "graphed-training" in in_use(model)
    without = [w for w in model.parameters() if w.requires_grad and w.grad is None]
    assert [*map(id, without)] == [id(spare)]


@torch.inference_mode()
def test_answers_stay_the_same_as_rows_come_and_go(offer):
    with trials.apart():
        model = trials.tiny_base(layers=2).to(machine.device())
    decoder, rows = Decoder(model, "prefix-tree", LIMIT, STOPS), prompts(300, 7, range(6))
    expected = decoder.decode(rows)
    catalog.install_kernels(model)
    assert decoder.decode(rows) == expected
    assert "graphed-decoding" in in_use(model)


def test_trees_come_in_few_sizes_with_little_padding():
    sizes = {nodes: padded_size(nodes) for nodes in range(1, 8193)}
    assert all(0 <= size - nodes < max(64, nodes / 8) for nodes, size in sizes.items())
    assert len(set(sizes.values())) == 40


def test_a_run_goes_on_without_graphs_if_memory_runs_out_as_one_is_recorded(
    base, tmp_path, offer, monkeypatch
):
    def record(*_):
        raise torch.OutOfMemoryError

    catalog.verdicts(torch.float32)
    monkeypatch.setattr(graphs, "Recording", record)
    trained = run(base, tmp_path)
    assert not GRAPHED & {*trained.kernels}
    assert trained.execution.pack_tokens is None
