"""Takes every template and architecture through train, gate, release and a load in stock peft.

`make models` runs this, and rewrites the tables in docs/reference/model.md.
Names as arguments choose some.
"""

import json
import os
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import soupctl_reconcilers.llm.no_hub_kernels  # noqa: F401
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet
from soupctl_reconcilers.llm.data.template import UnusableRowError
from tests.support.exam import declare_rows, results, set_checks
from tests.support.harness import REPOSITORY, ROUTER, Workspace
from tests.support.tiny import routing_rows
from tests.sweeps import zoo

PAGE = REPOSITORY / "docs/reference/model.md"
ASKED = {"role": "user", "content": "where is my parcel"}
_TYPES = {"city": {"type": "string"}, "days": {"type": "integer"}}
TRACK = {
    "name": "track",
    "description": "Finds a parcel.",
    "parameters": {"type": "object", "properties": _TYPES},
}


def calling(*cities):
    functions = [{"name": "track", "arguments": {"city": city, "days": 2}} for city in cities]
    calls = [{"type": "function", "function": function} for function in functions]
    turn = {"role": "assistant", "content": "", "tool_calls": calls}
    return {"messages": [ASKED, turn], "tools": [{"type": "function", "function": TRACK}]}


ROWS = {
    "Reasoning": {
        "messages": [ASKED, {"role": "assistant", "content": "Here", "reasoning_content": "Hmm"}]
    },
    "Tool calls": calling("New York"),
    "Two in a turn": calling("10", "Oslo"),
}


def declare(workspace, answer="billing", steps=100, **train):
    """For the base in models/tiny: an adapter that gives one answer, its gate and its release."""
    rows = [{"prompt": text, "completion": answer} for text, _ in routing_rows(32)]
    declare_rows(workspace, "tickets", rows, holdout={"share": 0.4, "stratifyBy": "completion"})
    for address in ("model/tiny", "adapter/router", "release/router"):
        workspace.declare(address, ROUTER[address])
    settings = {"maxSteps": steps, "batchSize": 2, "learningRate": 0.005, **train}
    workspace.edit("adapter/router", {f"train.{key}": value for key, value in settings.items()})
    workspace.edit("adapter/router", {"execution.validationRows": 0})
    set_checks(workspace, {"name": "hits", "metric": "exactMatch", "min": 1, "maxNewTokens": 16})
    workspace.ok("keygen")
    return workspace


@quiet()
def load_release(workspace, architecture):
    """The names of its tensors, once stock peft has loaded them all and the logits have changed."""
    import torch
    from peft import PeftModel, get_peft_model_state_dict
    from safetensors.torch import load_file

    release = workspace / "dist/router/1.0.0"
    model = zoo.model_class(architecture).from_pretrained(workspace / "models/tiny")
    ids, saved = torch.arange(5, 15)[None], load_file(release / "adapter_model.safetensors")
    before = model(input_ids=ids).logits
    adapted = PeftModel.from_pretrained(model, release)
    assert get_peft_model_state_dict(adapted, save_embedding_layers=False).keys() == saved.keys()
    assert not torch.allclose(before, adapted(input_ids=ids).logits)
    assert all(weight.any() for weight in saved.values()), "some layer was never trained"
    return list(saved)


def reads_back(base, record):
    """False if it is refused. An answer that is taken and then misread is a fault."""
    from soupctl_reconcilers.grading.calls import Calls, comparable
    from soupctl_reconcilers.llm.inference.parsing import parser_for

    turn = record["messages"][-1]
    try:
        answer = parser_for(base).read_back(record)
    except UnusableRowError:
        return False
    calls = Calls(comparable(**call["function"]) for call in turn.get("tool_calls", ()))
    if answer.calls != calls:  # `toolCall` refuses such rows.
        return False
    assert (answer.text.strip(), answer.reasoning) == (
        turn["content"],
        turn.get("reasoning_content", ""),
    )
    return True


def try_template(workspace, name):
    base = Base(zoo.write_with_template(workspace / "models/tiny", name), name)
    if declare(workspace, maxLength=2000).run("apply", "--auto-approve").code == 4:
        workspace.edit("adapter/router", {"train.maxSteps": 300})  # A few take longer to learn.
    workspace.apply()
    load_release(workspace, "LlamaForCausalLM")
    return tuple("yes" if reads_back(base, record) else "refused" for record in ROWS.values())


def try_architecture(workspace, name):
    zoo.write_architecture(workspace / "models/tiny", name)
    declare(workspace, steps=3)
    gains = {"name": "fit", "metric": "loss", "maxDropFromBase": 0}
    set_checks(
        workspace, gains, {"name": "ends", "metric": "stopRate", "min": 0, "maxNewTokens": 3}
    )
    workspace.apply()
    tensors = load_release(workspace, name)
    assert not [each for each in tensors if re.search("vision|visual|audio|projector", each)]
    workspace.declare("adapter/copy", {"model": "tiny", "import": {"source": "dist/router/1.0.0"}})
    workspace.apply()
    assert results(workspace)["fit"]["value"] < results(workspace)["fit"]["baseValue"]
    config = json.loads((workspace / "dist/router/1.0.0/adapter_config.json").read_text())
    path = workspace.show("adapter/router")["provenance"]["details"]["path"]
    return path, "yes" if config["target_parameters"] else "no"


def sweep(attempt, names):
    """The names by what came of them, and those that failed."""
    found, failed = defaultdict(list), []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                found[outcome := attempt(Workspace(Path(folder)), name)].append(name)
            except Exception as error:
                outcome = f"FAILED {type(error).__name__}: {str(error)[-300:]}"
                failed.append(name)
        print(name, outcome, flush=True)
    return found, failed


def table(heading, found):
    def listed(names):
        alike = {f"{name}_training" for name in names}
        return ", ".join(f"`{name}`" for name in names if name not in alike)

    rows = [(*outcome, listed(names)) for outcome, names in sorted(found.items(), reverse=True)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, ["---"] * len(heading), *rows])


def main(chosen):
    os.environ["SOUPCTL_IN_PROCESS"] = "1"
    page, failures = {}, []
    for attempt, names, heading in (
        (try_architecture, zoo.ARCHITECTURES, ("Batches", "Experts adapted", "Architectures")),
        (try_template, zoo.TEMPLATES, (*ROWS, "Templates")),
    ):
        found, failed = sweep(attempt, [name for name in names if name in chosen or not chosen])
        page[heading[0]], failures = table(heading, found), failures + failed
    if not (chosen or failures):
        text = PAGE.read_text("utf-8")
        for first, rows in page.items():
            text = re.sub(rf"(?m)^\| {first} \|.*\n(\|.*\n)*", rows, text)
        PAGE.write_text(text, "utf-8")
    return f"failed: {', '.join(failures)}" if failures else None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as keys:
        os.environ["XDG_CONFIG_HOME"] = keys
        sys.exit(main(sys.argv[1:]))
