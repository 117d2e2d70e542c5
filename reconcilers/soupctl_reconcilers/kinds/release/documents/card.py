"""The release's README.md: a model card with the Hub's front matter."""

import json
import re
import shlex
from collections.abc import Iterator

from soupctl_crds.identity import short
from soupctl_reconcilers.kinds.release.documents.contents import Contents
from soupctl_reconcilers.outputs import CheckResult, verdicts
from soupctl_reconcilers.releases import layout

_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""It accepts no other limits."""


def model_card(contents: Contents) -> str:
    using = (_with_peft, _with_vllm) if contents.review.spec.format == "peft" else (_converted,)
    sections = (_front_matter, _lineage, _waivers, _gates, _verifying, *using)
    return (
        "\n\n".join("\n".join(lines) for section in sections if (lines := section(contents))) + "\n"
    )


def _front_matter(contents: Contents) -> list[str]:
    base, format = contents.model.repository, contents.review.spec.format
    relation = "finetune" if format.startswith("merged") else "adapter"
    return [
        "---",
        f"library_name: {'transformers' if format == 'merged' else format}",
        "pipeline_tag: text-generation",
        *([f"base_model: {json.dumps(base)}", f"base_model_relation: {relation}"] if base else []),
        "tags: [lora, soupctl]",
        "---",
        "",
        f"# {contents.name} {contents.version}",
    ]


def _lineage(contents: Contents) -> list[str]:
    model, origin = contents.model, contents.adapter.build.provenance.origin
    at = f" at `{model.commit}`" if model.commit else ""
    rows = [("Base model", f"{_code(model.public_name)}{at}", model.digest, _cell(model.license))]
    for stage in contents.lineage:
        if stage is not contents.adapter:
            made = f"`{stage.name}`: {stage.spec.method}"
            rows.append(("Adapter", made, stage.outputs.digest, ""))
        for name, data in stage.datasets.items():
            size = f"{data.train.rows:,} rows" + (
                f", of a set with {data.media}" if data.media else ""
            )
            rows.append(("Data", f"`{name}`: {size}", data.digest, _cell(data.license)))
    if origin.commit:
        rows.append(
            ("Source", "with uncommitted changes" if origin.dirty else "clean", origin.commit, "")
        )
    return [
        f"A LoRA adapter for {_code(model.public_name)}. Method: {contents.adapter.spec.method}.",
        *_commands(contents),
        "",
        "| Built from | | Digest | Licence |",
        "|---|---|---|---|",
        *(
            f"| {what} | {which} | `{short(digest)}` | {terms} |"
            for what, which, digest, terms in rows
        ),
    ]


def _commands(contents: Contents) -> Iterator[str]:
    for stage in contents.lineage:
        if command := stage.settings.get("command"):
            yield ""
            yield (
                f"An outside command made `{stage.name}`: {_code(command)}. soupctl gave it the "
                "base and the training rows, and did not see what it did with them."
            )


def _waivers(contents: Contents) -> list[str]:
    lines = [
        f"- {_code(part['resource'])} ({_cell(part.get('license'))}): {_cell(part['waiver'])}"
        for part in contents.review.lineage
        if "waiver" in part
    ]
    return ["The publisher waived its licence policy for:", "", *lines] if lines else []


def _gates(contents: Contents) -> list[str]:
    if not contents.gates:
        return ["## Gates", "", "None: this adapter was released ungated."]
    return [
        "## Gates",
        "",
        "| Check | Metric | Rows | Base | Adapter | Required | Status |",
        "|---|---|--:|--:|--:|---|---|",
        *(_row(name, check) for name, check in contents.checks),
        *(
            ["", "None of these could have failed: it was released ungated."]
            if contents.ungated
            else []
        ),
        *(line for name, check in contents.checks for line in _details(name, check)),
    ]


def _details(name: str, check: CheckResult) -> list[str]:
    """Tell how it fared against its rival, and list its groups from the weakest up."""
    told = [f"- {_cell(line[0].upper() + line[1:])}." for line in verdicts.highlights(check)]
    rows = [
        (_cell(group), f"{verdicts.bar(each.value)} {each.value:.3g}", f"{each.rows:,}")
        + (
            (verdicts.precision(each), _cell(verdicts.mistakes(each) or "none"))
            if check.classes
            else ()
        )
        for group, each in verdicts.weakest_first(check)
    ]
    if rows:
        heading = (
            ("Class", "Recall", "Rows", "Precision", "Mistakes")
            if check.classes
            else ("Group", "Score", "Rows")
        )
        lines = (f"| {' | '.join(row)} |" for row in (heading, ("---",) * len(heading), *rows))
        told += ["", *lines] if told else lines
    return ["", f"### {name}", "", *told] if told else []


def _row(name: str, check: CheckResult) -> str:
    result = check.plain()
    base, score = (f"{result[key]:.4g}" if key in result else "" for key in ("baseValue", "value"))
    if interval := result.get("interval"):
        score += f" ({interval[0]:.4g} to {interval[1]:.4g})"
    cells = (
        name,
        check.metric,
        f"{check.sample.rows:,}",
        base,
        score,
        check.required,
        check.status,
    )
    return f"| {' | '.join(cells)} |"


def _verifying(contents: Contents) -> list[str]:
    signer = contents.signer
    if signer.public_key:
        given, options = "with the publisher's public key at the path in `KEY`", '--key "$KEY"'
    else:
        given = "if this identity is one that you trust"
        options = shlex.join(["--identity", str(signer.identity), "--issuer", str(signer.issuer)])
    if signer.trust_config:
        given += ", with its Sigstore's trust config at the path in `TRUST_CONFIG`"
        options += ' --trust-config "$TRUST_CONFIG"'
    command = f"soupctl verify . {options}"
    return ["## Verify", "", f"In this folder, {given}:", "", "```sh", command, "```"]


def _with_peft(contents: Contents) -> list[str]:
    model = contents.model
    base = json.dumps(model.public_name) + (f', revision="{model.commit}"' if model.commit else "")
    base += ", trust_remote_code=True" if model.trust_remote_code else ""
    media = [data.media for s in contents.lineage for data in s.datasets.values() if data.media]
    name, loader, auto = "tokenizer", "AutoTokenizer", "AutoModelForCausalLM"
    if media:
        name, loader, auto = "processor", "AutoProcessor", "AutoModelForMultimodalLM"
    settings = "".join(f", {k}={v!r}" for k, v in (model.processor_args or {}).items() if media)
    template = f'{name}.chat_template = open("{layout.CHAT_TEMPLATE}", encoding="utf-8").read()'
    return [
        "## Load with peft",
        "",
        "```python",
        "from peft import PeftModel",
        f"from transformers import {auto}, {loader}",
        "",
        f"{name} = {loader}.from_pretrained({base}{settings})",
        *([template] if model.chat_template_digest else []),
        f"base = {auto}.from_pretrained({base})",
        'model = PeftModel.from_pretrained(base, ".")',
        "```",
    ]


def _converted(contents: Contents) -> list[str]:
    base = _quoted(contents.model.public_name)
    command = {
        "gguf": f"llama-server --model BASE.gguf --lora {layout.GGUF}",
        "mlx": f"mlx_lm.generate --model {base} --adapter-path . --prompt Hello",
        "merged": 'vllm serve "$PWD"',
        "merged-gguf": f"ollama create {contents.name}\nllama-server --model {layout.WHOLE_GGUF}",
    }[contents.review.spec.format]
    advice = "It was gated under the `output` in `serving.json`, which each request must ask for."
    return ["## Use", "", "```sh", command, "```", *(["", advice] if contents.output else [])]


def _with_vllm(contents: Contents) -> list[str]:
    model, rank = contents.model, contents.adapter.outputs.rank or 1
    if cause := next(_unservable(contents), None):
        return [
            "## Serve",
            "",
            f"vLLM cannot load this adapter, because it {cause}. Serve it with peft, as above, or "
            "save `model.merge_and_unload()` with the tokenizer, and serve that as a whole model. "
            "The signature does not cover such a copy.",
        ]
    limit = next(size for size in _VLLM_RANKS if size >= rank)
    lines = [
        f"vllm serve {_quoted(model.public_name)}",
        model.commit and f"--revision {model.commit} --tokenizer-revision {model.commit}",
        model.trust_remote_code and "--trust-remote-code",
        model.chat_template_digest and f"--chat-template ./{layout.CHAT_TEMPLATE}",
        f'--enable-lora --max-lora-rank {limit} --lora-modules {contents.name}="$PWD"',
    ]
    command = " \\\n  ".join(str(line) for line in lines if line)
    hint = f"Then ask for the model `{contents.name}`."
    return ["## Serve with vLLM", "", "```sh", command, "```", "", hint]


def _unservable(contents: Contents) -> Iterator[str]:
    """Say why vLLM would refuse it, or answer otherwise than peft, given its ancestors' shape."""
    if (contents.adapter.outputs.rank or 1) > _VLLM_RANKS[-1]:
        yield f"has a rank over {_VLLM_RANKS[-1]}"
    for stage in contents.lineage:
        if stage.outputs.variant:
            yield f"has {stage.outputs.variant}"
        if (train := stage.spec.train) and train.lora.use_dora:
            yield "uses DoRA"
        if train and train.lora.modules_to_save:
            yield "saves whole modules"


def _cell(text: str | None) -> str:
    """Markdown shows every character of it, and acts on none."""
    return re.sub(
        r"[^\w .,;'/+()-]|\b_|_\b|(?<=www)\.",
        lambda c: f"&#{ord(c[0])};",
        " ".join((text or "unknown").split()),
    )


def _code(text: str) -> str:
    return f"`{text}`" if re.fullmatch(r"[\w .:/@>+-]+", text) else f"<code>{_cell(text)}</code>"


def _quoted(word: str) -> str:
    """Quote for a shell on one line, so that it cannot end the block that it stands in."""
    return shlex.quote(word).replace("\n", "'$'\\n''").replace("\r", "'$'\\r''")
