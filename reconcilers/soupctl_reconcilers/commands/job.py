"""A command in a fresh folder, with the places that it is told of and what it writes."""

import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from soupctl_crds.commands import Prepare, filled_in
from soupctl_crds.diagnostics import FieldPath, SoupError
from soupctl_crds.identity import hex_of
from soupctl_crds.training import Train
from soupctl_reconcilers.commands import files, process
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.disk.files import remove
from soupctl_reconcilers.events import Cancelled


@dataclass(frozen=True)
class Finished:
    out: Path
    kept: Path
    """The folder around `out` and `{checkpoints}`, which goes once the build is on record."""
    details: dict[str, Any]
    """For the record: only what soupctl itself saw."""

    def written(self) -> list[Path]:
        """Return the files in `out`, but for hidden ones and marks such as Spark's `_SUCCESS`."""
        if self.out.is_symlink() or self.out.is_file():
            message = "the command put a link or a file in the place of the folder `{out}`"
            raise SoupError(message, "have it write its files into that folder")
        found = (p for p in sorted(self.out.rglob("*")) if p.is_symlink() or not p.is_dir())
        return [p for p in found if not any(n[0] in "._" for n in p.relative_to(self.out).parts)]

    def plain(self, path: Path) -> Path:
        if path.is_symlink() or not path.is_file():
            name = path.relative_to(self.out)
            raise SoupError(f"the command wrote {name} as a link or a special file", _OWN_FILES)
        return path


_OWN_FILES = "have it write the files themselves"


def preflight(spec: Train | Prepare, at: FieldPath) -> None:
    """Raise if a variable or the program is missing, before anything else has taken long."""
    try:
        path, program = process.environment(spec.env)["PATH"], spec.command[0]
    except SoupError as error:
        raise error.at((*at, "env")) from None
    is_among_its_files = "/" in program and not Path(program).is_absolute()
    if not (is_among_its_files or shutil.which(program, path=path)):
        remedy = f"install it; for a script under `files`, write `./{program}`"
        if " " in program:
            remedy = "write the program and each argument as an item of its own"
        raise SoupError(f"there is no program `{program}`", remedy, field=(*at, "command"))


@contextmanager
def running(
    spec: Train | Prepare,
    given: Mapping[str, str],
    places: Mapping[str, object],
    run: str,
    inputs: Iterable[str],
    context: Context,
    at: FieldPath,
    shared: str | None = None,
) -> Iterator[Finished]:
    """Run it, and give its output to a block that checks that. If either fails, that is kept.

    `given` has the digest of each of its files. `run` names the work, and `inputs` are the digests
    by which a purge finds what it leaves. Runs that are `shared` under one name keep one `{out}`.
    Its folder lies outside the workspace, so that no tool finds a project or a repository above it.
    """
    kept = context.cache.checkpoints(shared or run, inputs)
    out, checkpoints, mirror = kept / "out", kept / hex_of(run), context.mirror_of(kept)
    remove(out)
    for folder in (out, checkpoints):
        folder.mkdir(exist_ok=True)
    if mirror and not any(checkpoints.iterdir()):
        mirror.restore(kept)
    arguments = filled_in(spec.command, {**places, "out": out, "checkpoints": checkpoints})
    seconds = None
    try:
        with TemporaryDirectory(prefix="soupctl-", ignore_cleanup_errors=True) as fresh:
            files.copy({n: (context.root / n, digest) for n, digest in given.items()}, Path(fresh))
            began = time.monotonic()
            context.progress.advance("run", 0, 1)  # From here on, a stop waits for it to save.
            process.run(arguments, Path(fresh), spec.env, context.progress)
        seconds = round(time.monotonic() - began, 1)
        yield Finished(
            out, kept, {"command": list(spec.command), "files": dict(given), "seconds": seconds}
        )
    except (SoupError, Cancelled) as error:
        if seconds is not None:  # It ran to its end, so to resume would give the same again.
            remove(checkpoints)
        if mirror:
            mirror.keep(checkpoints)
        if isinstance(error, Cancelled):
            raise
        if out.is_dir() and any(out.iterdir()):
            context.progress.note(f"what it wrote is in {out}, until it next runs")
        raise error.at((*at, "command")) from None
