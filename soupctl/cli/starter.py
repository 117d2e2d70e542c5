"""`init`: a copy of the quickstart example, with a key pair of its own."""

import shutil
from pathlib import Path

from soupctl_crds.diagnostics import SoupError, some

PUBLIC_KEY = "keys/release.pub"
_PACKAGE = Path(__file__).parents[1]
_SOURCES = (_PACKAGE / "quickstart", _PACKAGE.parent / "examples" / "quickstart")  # Wheel, clone.


def write_starter(root: Path) -> tuple[list[str], Path]:
    """Returns the files written, and where the private key is kept. Overwrites nothing."""
    from soupctl_reconcilers.release.signing import keys

    source = next(filter(Path.is_dir, _SOURCES))
    paths = (*source.glob("manifests/*"), *source.glob("data/*"))
    names = sorted(path.relative_to(source).as_posix() for path in paths)
    taken = [name for name in (*names, PUBLIC_KEY) if (root / name).exists()]
    if taken := taken or [f"manifests/{path.name}" for path in root.glob("manifests/*")]:
        raise SoupError(f"{root} already has {some(taken)}", "name an empty folder")
    private = keys.generate(root / PUBLIC_KEY, root)
    for name in names:
        (root / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source / name, root / name)
    return [*names, PUBLIC_KEY], private
