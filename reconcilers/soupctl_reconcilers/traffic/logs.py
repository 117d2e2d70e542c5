"""The rows of a Monitor's files, wherever they are."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import Location, SoupError
from soupctl_crds.monitor import MonitorSpec
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.formats.dispatch import read_cells
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.sources.resolver import Resolver


def files(spec: MonitorSpec, context: Context) -> dict[str, Path]:
    found, root = dict[str, Path](), context.root
    for source in spec.source:
        if "://" in source:
            found |= Resolver(root, context.cache).download(source)
            continue
        matches = [source, *glob.glob(source, root_dir=root, recursive=True)]  # noqa: PTH207
        if not (names := sorted(name for name in matches if (root / name).is_file())):
            raise SoupError(f"{source} matches no file", "export the outputs there first")
        found |= {name: root / name for name in names}
    return found


def rows(name: str, path: Path) -> Iterator[tuple[Location, dict[str, Any] | ReadError]]:
    try:
        file = File(name, path, DatasetSpec.model_validate({"source": name}))
        for line, row in read_cells(file, "json"):
            yield Location(name, line), row
    except ReadError as error:
        raise SoupError(f"{Location(name, error.line)}: {error.message}", error.remedy) from None
