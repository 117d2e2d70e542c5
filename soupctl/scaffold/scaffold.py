"""Writing a new workspace: all of it, or nothing where that would overwrite a file."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from soupctl.scaffold.drafts import Draft, name_for
from soupctl.schemas.json_schema import json_schema
from soupctl_crds.diagnostics import SoupError, some
from soupctl_reconcilers.bases.contents import names_in, require_causal
from soupctl_reconcilers.clients.hub import HubError, Repository
from soupctl_reconcilers.releases.signing import keys

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_FOR_IMAGES = "HuggingFaceTB/SmolVLM-256M-Instruct"
PUBLIC_KEY = "keys/release.pub"
_SCHEMA = "manifests/schema.json"
_FOR_EDITORS = "# yaml-language-server: $schema=schema.json\n"


@dataclass
class Scaffold:
    manifests: dict[str, str]
    """Text, by path in the workspace."""
    copies: dict[str, Path] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def write(self, root: Path) -> tuple[list[str], Path]:
        """Returns the files written, and where the private key is kept."""
        texts = {
            name: re.sub(r"(?m)^(?=apiVersion:)", _FOR_EDITORS, text)
            for name, text in self.manifests.items()
        } | {_SCHEMA: json_schema() + "\n"}
        names = sorted([*texts, *self.copies, PUBLIC_KEY])
        _require_room(root, names)
        private = keys.generate(root / PUBLIC_KEY, root)
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
        for name, source in self.copies.items():
            shutil.copyfile(source, root / name)
        for name, text in texts.items():
            (root / name).write_bytes(text.encode())
        return names, private


def base_model(given: str, root: Path) -> Draft:
    """From `--model`: a folder, or an id on the Hub."""
    if given and (folder := Path(given).expanduser()).is_dir():
        inside = folder.resolve().is_relative_to(root.resolve())
        source = (
            folder.resolve().relative_to(root.resolve()) if inside else folder.resolve()
        ).as_posix()
        require_causal(given, folder / "config.json", names_in(folder))
    elif re.fullmatch(r"(hf://)?\w[\w.-]*(/\w[\w.-]*)?", given, re.ASCII):
        source = "hf://" + given.removeprefix("hf://")
        if given != DEFAULT_MODEL:
            _require_causal_if_found(Repository(given.removeprefix("hf://")))
    else:
        raise SoupError(
            f"`{given}` is neither a folder nor a model on the Hub", "write `--model OWNER/NAME`"
        )
    return Draft("Model", name_for(source, "base"), {"source": source})


def _require_causal_if_found(repository: Repository) -> None:
    """`init` works without the Hub. `plan` reports a model that it cannot find."""
    with suppress(HubError):
        found = repository.revision("main")
        config = repository.download(found.commit, "config.json")
        require_causal(repository.name, config, found.files)


def _require_room(root: Path, names: list[str]) -> None:
    taken = {name for name in names if os.path.lexists(root / name)}
    taken |= {f"manifests/{path.name}" for path in root.glob("manifests/*")}
    folders = {name.partition("/")[0] for name in names}
    taken |= {
        name for name in folders if os.path.lexists(root / name) and not (root / name).is_dir()
    }
    if taken:
        raise SoupError(f"{root} already has {some(sorted(taken))}", "name an empty folder")
