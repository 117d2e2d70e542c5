from dataclasses import asdict

from soupctl.cli.options import Format, Output
from soupctl.cli.output import emit, errors_as


def doctor(output: Output = Format.TEXT) -> int:
    """Check each fast kernel and precision on this device. It downloads nothing."""
    from soupctl.operations.doctor import examine
    from soupctl.views.doctor import render

    with errors_as(output):
        found = examine()
    emit(output, asdict(found), lambda: render(found))
    return 0 if all(path.agrees for path in found.paths) else 1
