"""What is trained under the chat templates that trl ships, and what is read back."""

from dataclasses import replace
from functools import cache

import pytest

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.data.encoder import encoder_for, token_spans
from soupctl_reconcilers.llm.inference.parsing import parser_for
from tests.llm.runs import chat
from tests.sweeps import zoo
from tests.sweeps.models import ROWS, calling, reads_back

INLINE = chat("hi", "<think>\nHmm\n</think>\n\nYes")
SYSTEM_IN_THE_LAST_TURN = """\
{%- for m in messages if m.role != 'system' %}
    {%- if m.role == 'user' %}
        {{- '[INST]' + (messages[0].content + ' ' if loop.last else '') + m.content + '[/INST]' }}
    {%- else %}{{ m.content + eos_token }}{% endif %}
{%- endfor %}"""


@pytest.fixture(scope="module")
def base_with(tmp_path_factory):
    @cache
    def write(template):
        folder = tmp_path_factory.mktemp("template")
        return Base(zoo.write_with_template(folder, template, weights=False), str(folder))

    return write


def trained(base, record):
    return [text for text, is_trained in token_spans(base, record) if is_trained]


def test_under_every_template_a_plain_answer_follows_a_servers_prompt_and_reads_back(base_with):
    record = chat("hi", "billing")
    for name in (name for name in zoo.TEMPLATES if not name.endswith("_training")):
        encoder = encoder_for(base_with(name))
        (sequence,) = encoder.answers(record)
        served = encoder.chat.template.prompt(record["messages"][:1])
        prompt = encoder.tokenizer.encode(served, add_special_tokens=False)
        assert sequence.ids[~sequence.trained].tolist() == prompt, name
        assert encoder.prompt(record).ids.tolist() == prompt, name
        assert reads_back(encoder.base, record), name


@pytest.mark.parametrize(
    ("template", "record", "answer"),
    [
        ("qwen3", chat("hi", "Yes"), "<think>\n\n</think>\n\nYes<|im_end|>"),
        ("qwen3_5_think", chat("hi", "Yes"), "\n</think>\n\nYes<|im_end|>"),
        ("qwen3_5_think", INLINE, "Hmm\n</think>\n\nYes<|im_end|>"),
        ("qwen3_5_nothink", INLINE, "Hmm\n</think>\n\nYes<|im_end|>"),
        ("qwen3_8", INLINE, "Hmm\n</think>\n\nYes<|im_end|>"),
        ("qwen2_5", INLINE, "<think>\nHmm\n</think>\n\nYes<|im_end|>"),
        ("gemma4_v10", chat("hi", "Yes"), "Yes<turn|>"),
        ("gemma4_v5", INLINE, "<|channel>thought\nHmm\n<channel|>Yes<turn|>"),
        ("olmo3_think", INLINE, "Hmm\n</think>\n\nYes</s>"),
        ("glm4_7", chat("hi", "Yes"), "</think>Yes<|user|>"),
        ("glm4moe", chat("hi", "Yes"), "\n<think></think>\nYes<|user|>"),
    ],
)
def test_an_answer_is_trained_as_the_model_would_write_it(base_with, template, record, answer):
    assert trained(base_with(template), record) == [answer]


@pytest.mark.parametrize(
    "template",
    ["gptoss", "gemma4_v5", "olmo3_instruct", "deepseekv3_v3", "deepseekv3_v4", "glm4_7", "qwen3"],
)
def test_a_call_reads_back_in_the_templates_own_syntax(base_with, template):
    assert reads_back(base_with(template), ROWS["Tool calls"])


@pytest.mark.parametrize(
    ("template", "record", "lost"),
    [
        ("gptoss", calling("Oslo", "Rome"), "2 tool calls in one turn"),
        ("deepseekv3_v3", calling("Oslo", "Rome", "Bern"), "3 tool calls in one turn"),
        ("qwen2_5", ROWS["Reasoning"], "reasoning"),
    ],
)
def test_what_a_template_would_drop_is_refused(base_with, template, record, lost):
    with pytest.raises(SoupError, match=f"does not render {lost}"):
        token_spans(base_with(template), record)


def test_a_system_prompt_that_only_the_last_question_carries_is_in_the_trained_prompt(base_with):
    turns = [{"role": "system", "content": "Be brief."}, *chat("hi", "Yes")["messages"]]
    assert token_spans(base_with(SYSTEM_IN_THE_LAST_TURN), {"messages": turns}) == [
        ("[INST]Be brief. hi[/INST]", False),
        ("Yes</s>", True),
    ]


def test_a_masked_turn_is_context_only(base_with):
    record = chat("hi", "No idea.", "Please look.", "Here.")
    record["messages"][1]["masked"] = True
    (prompt, _), answer = token_spans(base_with("qwen2_5"), record)
    assert ("No idea." in prompt, answer) == (True, ("Here.<|im_end|>", True))


def test_template_arguments_change_the_prompt_and_must_be_read(base_with):
    direct = replace(base_with("qwen3"), digest="off", template_args={"enable_thinking": False})
    assert trained(direct, chat("hi", "Yes")) == ["Yes<|im_end|>"]
    with pytest.raises(SoupError, match=r"`templateArgs\.enable_thinking` switches off"):
        token_spans(direct, INLINE)
    with pytest.raises(SoupError, match="has no variable `enable_thnking`"):
        token_spans(replace(direct, digest="typo", template_args={"enable_thnking": 0}), INLINE)


@pytest.mark.parametrize(
    ("template", "output"),
    [
        ("qwen3", "<think>\nI cannot tell yet"),
        ("qwen3_5_think", "I cannot tell yet"),
        ("gptoss", "<|channel|>analysis<|message|>I cannot tell yet"),
        ("gptoss", "<|channel|>analysis<|message|>Hmm<|end|><|start|>assistant"),
        ("gemma4_v5", "<|channel>thought\nI cannot tell yet"),
        ("gemma4", "<think>\nI cannot tell yet"),
    ],
)
def test_an_answer_cut_off_in_its_thought_is_unfinished_and_has_no_text(
    base_with, template, output
):
    encoder, record = encoder_for(base_with(template)), chat("hi", "Yes")
    ids = encoder.tokenizer.encode(output, add_special_tokens=False)
    answer = parser_for(encoder.base).parse(record, ids, thinking=encoder.prompt(record).thinking)
    assert (answer.unfinished, answer.text) == (True, "")


def writing(answer):
    """A template in which this expression renders an answer."""
    return (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
        f"{{{{ {answer} if m.role == 'assistant' else m.content }}}}<|im_end|>{{% endfor %}}"
        "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
    )


@pytest.mark.parametrize(
    ("template", "output"),
    [
        ("gemma4_v2", "<|channel>thought\nHmm<channel|>Yes"),
        (writing("m.content.split('</aside>')[-1]"), "<aside>Hmm</aside>Yes"),
        (writing("m.content.split('◁/think▷')[-1]"), "◁think▷Hmm◁/think▷Yes"),
        (writing("'[THINK][/THINK]<a>' + m.content + '</a>'"), "[THINK]Hmm[/THINK]<a>Yes\n</a>"),
    ],
)
def test_reasoning_is_known_where_a_template_only_strips_it_or_leaves_it_empty(
    base_with, template, output
):
    parser = parser_for(base_with(template))
    answer = parser.markers.parse(output)
    assert (answer.text, answer.reasoning.endswith("Hmm")) == ("Yes", True)
    assert parser.read_back(chat("hi", "Yes")).text == "Yes"
