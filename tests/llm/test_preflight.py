import json
import shutil
from dataclasses import replace

import pytest

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.train.run import TrainingData, preflight
from tests.llm.runs import chat, routing, spec
from tests.support.tiny import CHAT_TEMPLATE


@pytest.fixture
def weightless(base, tmp_path):
    shutil.copytree(base.folder, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors"))
    return Base(tmp_path / "m", str(tmp_path))


def counts(base, rows, **fields):
    found = preflight(base, TrainingData([rows]), spec(**fields))
    return {name: getattr(found, name) for name in ("rows", "dropped", "steps", "tokens")}


def refusal(base, rows, **fields):
    with pytest.raises(SoupError) as raised:
        counts(base, rows, **fields)
    return raised.value.diagnostics


def test_counts_rows_steps_and_tokens_without_weights(weightless):
    assert counts(weightless, routing(10), epochs=2) == {
        "rows": 10,
        "dropped": 0,
        "steps": 6,
        "tokens": 150,
    }


def test_a_fraction_of_an_epoch_is_not_rounded_up_by_float_error(base):
    assert counts(base, routing(50), epochs=1.1, batchSize=1)["steps"] == 55


def test_rows_over_max_length_are_refused_by_number_or_dropped_on_request(base):
    rows = [*routing(2), (7, chat("a secret " * 9, "no"))]
    (problem,) = refusal(base, rows, maxLength=15)
    assert problem.message.startswith("row 7: ")
    assert "secret" not in problem.message
    assert problem.field == ("spec", "train", "maxLength")
    assert counts(base, rows, maxLength=15, overflow="drop") == {
        "rows": 2,
        "dropped": 1,
        "steps": 1,
        "tokens": 30,
    }


def test_dropping_every_row_is_refused(base):
    (problem,) = refusal(base, routing(2), maxLength=14, overflow="drop")
    assert problem.remedy == "raise `maxLength` to 15"


def test_rows_beyond_the_models_context_are_refused_whatever_max_length_allows(base):
    (problem,) = refusal(base, [(1, chat("x" * 3000, "no"))], maxLength=4096)
    assert "the model's context of 2,048" in problem.message


def test_no_rows_is_refused(base):
    assert "no rows" in refusal(base, [])[0].message


def test_each_kind_of_unusable_record_is_reported_once_with_its_rows(base):
    answer = [{"role": "assistant", "content": "no"}]
    records = [
        chat("hi", chosen=answer, rejected=answer),
        chat("hi", "no", label=False),
        {"text": "prose"},
        chat("hi"),
        {"messages": answer},
        chat("hello"),
    ]
    assert [problem.message for problem in refusal(base, enumerate(records, 1))] == [
        "row 1: a preference pair has no one answer to learn",
        "row 2: an answer labelled good or bad is not an answer to learn",
        "row 3: raw text has no prompt and answer",
        "rows 4, 6: there is no assistant turn",
        "row 5: the first answer has no prompt",
    ]


def test_a_misspelt_target_is_refused_even_beside_a_good_one(base):
    (problem,) = refusal(base, routing(1), lora={"targetModules": ["q_proj", "v_prj"]})
    assert problem.remedy == "did you mean `v_proj`?"
    assert problem.field == ("spec", "train", "lora", "targetModules")


@pytest.mark.parametrize("target", ["lm_head", "embed_tokens", "mlp"])
def test_only_inner_linear_layers_are_targets(base, target):
    assert target in refusal(base, routing(1), lora={"targetModules": [target]})[0].message


def test_a_model_without_a_template_needs_one_supplied(weightless):
    (weightless.folder / "chat_template.jinja").unlink()
    assert "`Model.spec.chatTemplate`" in refusal(weightless, routing(1))[0].remedy
    assert counts(replace(weightless, chat_template=CHAT_TEMPLATE), routing(1))["rows"] == 1


def test_a_row_begins_with_one_bos_at_most(weightless):
    path = weightless.folder / "tokenizer_config.json"
    settings = {"bos_token": "<s>", "add_bos_token": True}
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    once = replace(weightless, chat_template="{{ bos_token }}" + CHAT_TEMPLATE)
    twice = replace(weightless, chat_template="{{ bos_token * 2 }}" + CHAT_TEMPLATE)
    assert counts(once, routing(1))["tokens"] == 16
    assert "`<s>` twice" in refusal(twice, routing(1))[0].message


def test_remote_code_does_not_run_unless_the_model_opts_in(weightless, tmp_path):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (weightless.folder / "config.json").write_text(json.dumps(config))
    (weightless.folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "`Model.spec.trustRemoteCode" in refusal(weightless, routing(1))[0].remedy
    assert not (tmp_path / "ran").exists()
