"""Ollama's Modelfile. Ollama reads no Jinja, so the template is learnt from what that renders."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.formats.gguf.vocabulary import Vocabulary
from soupctl_reconcilers.releases.layout import WHOLE_GGUF

_TEXT = "soupctltext"
_TURNS = (
    '{{ range $i, $turn := .Messages }}{{ if eq .Role "user" }}{{ .Content }}'
    "{{ if eq (len (slice $.Messages $i)) 1 }}%s{{ else }}%s{{ end }}"
    '{{ else if eq .Role "assistant" }}{{ .Content }}%s{{ end }}{{ end }}'
)


def modelfile(vocabulary: Vocabulary, arguments: Mapping[str, Any], system: str | None) -> str:
    """`system` is the prompt for a request that has none. It decodes greedily, as the gates did."""
    lines = [f"FROM ./{WHOLE_GGUF}", f'TEMPLATE """{_template(vocabulary, arguments, system)}"""']
    lines += (f'PARAMETER stop "{stop}"' for stop in vocabulary.stops if _is_plain(stop))
    return "\n".join([*lines, "PARAMETER temperature 0", "PARAMETER repeat_penalty 1", ""])


def _template(vocabulary: Vocabulary, arguments: Mapping[str, Any], system: str | None) -> str:
    if not vocabulary.template:
        return "{{ .Prompt }}"
    plain = _around(vocabulary, arguments, "user", "assistant", "user")
    if plain is None:
        message = "the chat template does not render a plain conversation, so no Modelfile can"
        raise SoupError(message, "set the Model's `chatTemplate` to one that does")
    opening, to_answer, to_ask, ending = plain
    # Where a template has no place for a system prompt, it leads the first question.
    before, after, _ = _around(vocabulary, arguments, "system", "user") or (opening, "\n\n", "")
    usual = before + system + after if system else opening
    head = f"{_text(before)}{{{{ .System }}}}{_text(after)}{{{{ else }}}}{_text(usual)}"
    turns = _TURNS % tuple(map(_text, (ending, to_answer, to_ask)))
    return f"{{{{ if .System }}}}{head}{{{{ end }}}}{turns}"


def _around(vocabulary: Vocabulary, arguments: Mapping[str, Any], *roles: str) -> list[str] | None:
    """Return what the template puts before, between and after turns with these roles."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    source = re.sub(r"\{%(-?) *(end)?generation *(-?)%\}", r"{#\1 \3#}", str(vocabulary.template))
    given = {
        f"{role}_token": vocabulary.special(role) or "" for role in ("bos", "eos", "unk", "pad")
    }
    try:
        text = environment.from_string(source).render(
            given | dict(arguments),
            messages=[{"role": role, "content": _TEXT} for role in roles],
            add_generation_prompt=True,
            strftime_now=datetime(2025, 1, 1).strftime,
        )
    except (TemplateError, TypeError):  # Its `raise_exception` is undefined, and so raises too.
        return None
    pieces = text.removeprefix(given["bos_token"] if vocabulary.adds_bos else "").split(_TEXT)
    return pieces if len(pieces) == len(roles) + 1 else None


def _text(text: str) -> str:
    """As a constant of Go's, so that nothing in it is taken for an action or ends the template."""
    return f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}" if text else ""


def _is_plain(stop: str) -> bool:
    return stop.isprintable() and '"' not in stop
