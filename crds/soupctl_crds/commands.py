"""An outside program that trains an adapter or prepares rows."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath, PureWindowsPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from soupctl_crds.diagnostics import suggest
from soupctl_crds.endpoints import Variable
from soupctl_crds.fields import (
    FieldError,
    OneOrMore,
    Place,
    Schema,
    content,
    meaning,
)

SIGNING_VARIABLES = ("SOUPCTL_SIGNING_", "COSIGN_", "SIGSTORE_", "ACTIONS_ID_TOKEN_")
"""No process that runs a model or the workspace's code has variables that begin like this."""
_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|\{([A-Za-z_]\w*)\}")
"""Doubled braces stand for single ones, and any other brace is only text."""


def _is_a_list(value: Any) -> Any:
    if isinstance(value, str):
        remedy = 'write its arguments as a list, as in `[python, run.py, "{out}"]`'
        raise FieldError("no shell reads a command, so it cannot be one piece of text", remedy)
    for index, each in enumerate(value if isinstance(value, list) else ()):
        if isinstance(each, dict):
            raise FieldError("YAML takes this for a mapping", 'put it in quotes: "{out}"', index)
        if isinstance(each, str) and "\0" in each:
            raise FieldError("an argument cannot hold a NUL", "remove it", index)
    return value


def _inside(path: str) -> str:
    if "://" in path or PureWindowsPath(path).anchor or ".." in PurePosixPath(path).parts:
        raise FieldError(f"`{path}` is outside the workspace", "move it inside")
    return path


def _not_for_signing(name: str) -> str:
    if name.startswith(("SOUPCTL_", *SIGNING_VARIABLES)):
        raise FieldError(f"no command is given `{name}`, which may sign", "remove it")
    return name


Arguments = Annotated[
    tuple[str, ...], BeforeValidator(_is_a_list, json_schema_input_type=list[str])
]
Files = OneOrMore[Annotated[Place, AfterValidator(_inside)]]
Variables = OneOrMore[Annotated[Variable, AfterValidator(_not_for_signing)]]


def files_field() -> Any:
    about = "The files, folders or globs that `command` finds in its folder. Their bytes count."
    return content(about, ())


def env_field() -> Any:
    return meaning(
        "The variables that `command` gets beyond the usual ones. Their names count.", ()
    )


def placeholders(command: Sequence[str]) -> set[str]:
    return {found[2] for each in command for found in _PLACEHOLDER.finditer(each) if found[2]}


def filled_in(command: Sequence[str], values: Mapping[str, object]) -> list[str]:
    return [_PLACEHOLDER.sub(lambda m: m[1] or str(values[m[2]]), each) for each in command]


def require_placeholders(
    command: Sequence[str], needed: Mapping[str, str], optional: Sequence[str], *at: str
) -> None:
    """Raise unless it has all that are `needed`, each given with what it is, and no unknown one."""
    known, used = [*needed, *optional], placeholders(command)
    for name in sorted(used - {*known}):
        remedy = f"{suggest(name, known)}; for the text itself, write `{{{{{name}}}}}`"
        raise FieldError(f"there is no `{{{name}}}` here", remedy, *at, "command")
    for name in (name for name in needed if name not in used):
        message = f"the command is not told {needed[name]}"
        raise FieldError(message, f'add `"{{{name}}}"` to its arguments', *at, "command")


class Prepare(Schema):
    command: Arguments = meaning(
        "A program and its arguments. It finds the files of `source` in `{in}`, and writes files "
        "of rows into `{out}`. Attested.",
        min_length=1,
    )
    files: Files = files_field()
    env: Variables = env_field()
