import shutil

import pytest
import safetensors.torch
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.inference.scoring import Scorer
from soupctl_reconcilers.llm.model.loading import load_model
from tests.llm.runs import Watcher, chat, routing

UNEVEN = [
    (1, chat("hi", "one", "please fix my parcel now", "shipping")),
    (2, chat("hello check our login today", "access")),
    (3, chat("x" * 600, "a longer answer")),
    (4, chat("hello check our login today", "billing")),
    (5, chat("hello", "access")),
]


def test_the_adapter_learns_what_the_base_cannot_do(base, router):
    unseen = routing(300)[160:]
    labels = [(record["messages"][-1]["content"], True) for _, record in unseen]
    for adapter, accuracy in ((router, 1), (None, 0)):
        with Scorer(base, adapter) as scorer:
            answers = scorer.generate(unseen, None, Progress())
        right = [(a.text, a.stopped) == label for a, label in zip(answers, labels, strict=True)]
        assert sum(right) == accuracy * len(unseen)


def test_answers_and_losses_are_those_of_stock_peft_row_by_row(base, router):
    with Scorer(base, router, "fp32") as scorer:
        answers, losses = scorer.generate(UNEVEN, 6, Progress()), scorer.losses(UNEVEN, Progress())
    tokenizer = AutoTokenizer.from_pretrained(base.folder)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base.folder), router)
    for (_, record), answer, (loss, count) in zip(UNEVEN, answers, losses, strict=True):
        turns = record["messages"]
        prompt = tokenizer.apply_chat_template(
            turns[:-1], add_generation_prompt=True, return_tensors="pt"
        )
        new = model.generate(**prompt, max_new_tokens=6)[0, prompt.input_ids.shape[1] :]
        assert answer.text + "<|im_end|>" * answer.stopped == tokenizer.decode(new)
        if len(turns) == 2:
            ids = tokenizer.apply_chat_template(turns, return_tensors="pt").input_ids[:, :-1]
            labels = ids.masked_fill(torch.arange(ids.shape[1]) < prompt.input_ids.shape[1], -100)
            assert loss / count == pytest.approx(model(ids, labels=labels).loss.item(), abs=1e-4)


def test_the_loss_counts_every_answer_of_a_row(base):
    with Scorer(base, None) as scorer:
        ((_, count),) = scorer.losses([(1, chat("hi", "access", "hi", "billing"))], Progress())
    assert count == 4


def test_an_answer_cut_off_by_the_limit_did_not_stop(base, router):
    with Scorer(base, router) as scorer:
        (answer,) = scorer.generate([(1, chat("hi fix my login now", "access"))], 1, Progress())
    assert (answer.text, answer.stopped) == ("access", False)


def test_weights_are_loaded_once_and_scoring_leaves_them_untouched(base, router):
    shared = load_model(base, "fp32").state_dict()
    before = {name: weight.clone() for name, weight in shared.items()}
    with Scorer(base, router, "fp32") as scorer:
        scorer.generate(routing(2), None, Progress())
    for name, weight in load_model(base, "fp32").state_dict().items():
        assert weight.data_ptr() == shared[name].data_ptr()
        assert torch.equal(weight, before[name])


def test_stops_when_asked(base):
    with Scorer(base, None) as scorer:
        with pytest.raises(Cancelled):
            scorer.generate(routing(2), None, Watcher(stop_at=0))
        with pytest.raises(Cancelled):
            scorer.losses(routing(2), Watcher(stop_at=0))


def test_rows_that_cannot_be_scored_are_named(base):
    with Scorer(base, None) as scorer:
        with pytest.raises(SoupError, match="row 4: there is no assistant turn"):
            scorer.generate([(4, chat("hi"))], None, Progress())
        with pytest.raises(SoupError, match=r"row 5: .* context of 2,048"):
            scorer.losses([(5, chat("x" * 3000, "no"))], Progress())


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda name, weight: (name.replace("layers.1", "layers.9"), weight), "disagree on"),
        (lambda name, weight: (name, weight / 0), "not finite"),
        (lambda name, weight: (name, weight[:3]), "cannot load"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(base, router, tmp_path, spoil, complaint):
    path = shutil.copytree(router, tmp_path / "adapter") / "adapter_model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(dict(spoil(*item) for item in weights.items()), path)
    with pytest.raises(SoupError, match=complaint), Scorer(base, path.parent):
        pass


@pytest.mark.skipif(machine.device() != "cpu", reason="is about CPUs")
@pytest.mark.parametrize(("feature", "chosen"), [("avx2", "fp32"), ("avx512_bf16", "bf16")])
def test_auto_precision_is_bf16_only_with_instructions_for_it(monkeypatch, feature, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {feature: True})
    assert machine.precision("auto") == chosen
