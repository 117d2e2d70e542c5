"""A task of lm-evaluation-harness, as files. Reading them runs none of the task's code."""

import glob
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import TaggedScalar
from ruamel.yaml.error import YAMLError

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_reconcilers.clients.hub import Repository
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.extras import require_extra

_LOCAL = ("json", "csv", "parquet", "text", "arrow")
_MOST_BYTES, _MOST_INCLUDES = 1 << 20, 20


def definition(task: str, context: Context) -> Path:
    if task.endswith((".yaml", ".yml")):
        return context.root / task
    require_extra("lm-eval", "`lmEval`")
    harness = metadata.distribution("lm_eval")
    folder, named = (
        Path(str(harness.locate_file("lm_eval/tasks"))),
        re.compile(rf"""(?m)^"?task"?: *["']?{re.escape(task)}["']? *$"""),
    )

    def find() -> str:
        found = (p for p in folder.rglob("*.yaml") if named.search(p.read_text("utf-8")))
        return next((path.relative_to(folder).as_posix() for path in found), "")

    if not (name := context.cache.memo("lm-eval task", harness.version, task, compute=find)):
        raise SoupError(
            f"the harness has no task `{task}`", "name one task, not a group; or a YAML file"
        )
    return folder / name


def digest(task: str, context: Context) -> str | None:
    """Digest its definition, its code and its data, or return None if the Hub is not asked."""
    settings, parts = dict[str, Any](), list[str]()
    for file, own in reversed(list(_with_includes(definition(task, context)))):
        settings |= own
        modules = sorted(
            {
                file.parent / f"{name.rpartition('.')[0].replace('.', '/')}.py"
                for name in _functions(own)
            }
        )
        parts += (_text_digest(path) for path in (file, *modules) if path.is_file())
    if not isinstance(settings.get("task"), str):
        raise SoupError(
            f"{task} does not define one task", "give it a `task` name; a group has no rows"
        )
    source, options = str(settings.get("dataset_path")), settings.get("dataset_kwargs") or {}
    if not isinstance(options, dict):
        raise SoupError(f"`dataset_kwargs` in {task} is not a mapping", "write `data_files: ...`")
    if source in _LOCAL or (context.root / source).is_dir():
        patterns = (
            list(_strings(options.get("data_files"))) if source in _LOCAL else [f"{source}/**"]
        )
        matches = (glob.glob(p, root_dir=context.root, recursive=True) for p in patterns)  # noqa: PTH207
        names = sorted(name for each in matches for name in each)
        if not (files := [path for name in names if (path := context.root / name).is_file()]):
            raise SoupError(
                f"the data of {task} matches no file", "its paths start from the workspace"
            )
        return digest_json([parts, [context.cache.digest(path) for path in files]])
    if context.purpose is Purpose.OFFLINE:
        return None
    revision = str(options.get("revision") or "main")
    return digest_json([parts, Repository(source, "dataset").revision(revision).commit])


def require_runnable(file: Path) -> None:
    """Raise for what would otherwise stop it only once an adapter is trained.

    This runs the task's code and fetches its data, as the harness will.
    """
    from lm_eval.tasks import TaskManager

    if any(own.get("unsafe_code") for _, own in _with_includes(file)):
        message = f"{file.name} runs the code that a model writes, which soupctl does not"
        raise SoupError(message, "use the metric `python`, with a scorer that has a sandbox")
    try:
        TaskManager(include_defaults=False).load([str(file)])
    except ImportError as error:
        remedy = (
            f"install what it lacks; the harness may have an extra: `lm_eval[{file.parent.name}]`"
        )
        raise SoupError(f"{file.name} cannot be loaded: {error}", remedy) from None
    except Exception as error:  # A task's own code may raise anything.
        raise SoupError(f"{file.name} cannot be loaded: {error!r:.300}", "mend the task") from None


def _with_includes(file: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    files = [file]
    for each in files:
        if len(files) > _MOST_INCLUDES or not each.is_file() or each.stat().st_size > _MOST_BYTES:
            raise SoupError(
                f"{each.name} is missing, over 1 MiB, or includes itself", "mend the task"
            )
        try:
            own = dict(YAML().load(each))
        except (YAMLError, TypeError, ValueError, RecursionError):
            raise SoupError(f"{each.name} is not a task's YAML", "mend it") from None
        files += (each.parent / name for name in _strings(own.get("include")))
        yield each, own


def _leaves(value: Any) -> Iterator[Any]:
    """Visit each collection once, however many aliases it has."""
    pending, seen = [value], set()
    while pending:
        if not isinstance(each := pending.pop(), dict | list):
            yield each
        elif id(each) not in seen:
            seen.add(id(each))
            pending += reversed(list(each.values() if isinstance(each, dict) else each))


def _strings(value: Any) -> Iterator[str]:
    return (leaf for leaf in _leaves(value) if isinstance(leaf, str))


def _functions(value: Any) -> Iterator[str]:
    return (str(leaf.value) for leaf in _leaves(value) if isinstance(leaf, TaggedScalar))


def _text_digest(path: Path) -> str:
    return digest_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
