"""The release's README.md: a model card with the Hub's front matter."""

import json

from soupctl_crds.identity import short
from soupctl_reconcilers.release import layout
from soupctl_reconcilers.release.dossier import Dossier


def model_card(dossier: Dossier) -> str:
    sections = (_front_matter, _lineage, _gates, _usage)
    return "\n\n".join("\n".join(section(dossier)) for section in sections) + "\n"


def _front_matter(dossier: Dossier) -> list[str]:
    base = dossier.model.repository
    return [
        "---",
        "library_name: peft",
        "pipeline_tag: text-generation",
        *([f"base_model: {json.dumps(base)}", "base_model_relation: adapter"] if base else []),
        "tags: [lora, soupctl]",
        "---",
        "",
        f"# {dossier.name} {dossier.version}",
    ]


def _lineage(dossier: Dossier) -> list[str]:
    model, (name, data), origin = (
        dossier.model,
        dossier.training_data,
        dossier.build.provenance.origin,
    )
    adapter, settings = dossier.adapter, dossier.hyperparameters
    commit = f"`{origin.commit}`" + (", with uncommitted changes" if origin.dirty else "")
    return [
        f"A LoRA adapter of rank {settings['lora.rank']} for `{model.public_name}`.",
        "",
        "| Built from | | Digest | Licence |",
        "|---|---|---|---|",
        f"| Base model | `{model.public_name}`{f' at `{model.commit}`' if model.commit else ''} "
        f"| `{short(model.digest)}` | {_cell(model.license)} |",
        f"| Training data | `{name}`: {adapter.rows:,} rows, {adapter.steps:,} steps "
        f"| `{short(data.digest)}` | {_cell(data.license)} |",
        *([f"| Source | {commit} | | |"] if origin.commit else []),
    ]


def _gates(dossier: Dossier) -> list[str]:
    if not dossier.gates:
        return ["## Gates", "", "None: this adapter was released ungated."]
    return [
        "## Gates",
        "",
        "| Check | Metric | Rows | Base | Adapter | Required | Status |",
        "|---|---|--:|--:|--:|---|---|",
        *(
            f"| {gate}/{c.name} | {c.metric} | {c.sample.rows:,} | {c.base_value:.4g} "
            f"| {c.value:.4g} | {c.required} | {c.status} |"
            for gate, outputs in sorted(dossier.gates.items())
            for c in outputs.checks
        ),
    ]


def _usage(dossier: Dossier) -> list[str]:
    model = dossier.model
    base = json.dumps(model.public_name) + (f', revision="{model.commit}"' if model.commit else "")
    template = f'tokenizer.chat_template = open("{layout.CHAT_TEMPLATE}", encoding="utf-8").read()'
    return [
        "## Verify, then load",
        "",
        "In this folder, with the publisher's public key at the path in `KEY`:",
        "",
        "```sh",
        'soupctl verify . --key "$KEY"',
        "```",
        "",
        "```python",
        "from peft import PeftModel",
        "from transformers import AutoModelForCausalLM, AutoTokenizer",
        "",
        f"tokenizer = AutoTokenizer.from_pretrained({base})",
        *([template] if model.chat_template_digest else []),
        f"base = AutoModelForCausalLM.from_pretrained({base})",
        'model = PeftModel.from_pretrained(base, ".")',
        "```",
    ]


def _cell(text: str | None) -> str:
    return "".join(c for c in text or "unknown" if c.isalnum() or c in " .+-_()")
