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
    model, origin = dossier.model, dossier.adapter.build.provenance.origin
    at = f" at `{model.commit}`" if model.commit else ""
    rows = [("Base model", f"`{model.public_name}`{at}", model.digest, _cell(model.license))]
    for stage in dossier.lineage:
        if stage is not dossier.adapter:
            rows.append(
                ("Adapter", f"`{stage.name}`: {stage.spec.recipe.method}", stage.outputs.digest, "")
            )
        for name, data in stage.datasets.items():
            rows.append(
                ("Data", f"`{name}`: {data.train.rows:,} rows", data.digest, _cell(data.license))
            )
    if origin.commit:
        rows.append(
            ("Source", "with uncommitted changes" if origin.dirty else "clean", origin.commit, "")
        )
    return [
        f"A LoRA adapter for `{model.public_name}`. Method: {dossier.adapter.spec.recipe.method}.",
        "",
        "| Built from | | Digest | Licence |",
        "|---|---|---|---|",
        *(
            f"| {what} | {which} | `{short(digest)}` | {terms} |"
            for what, which, digest, terms in rows
        ),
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
