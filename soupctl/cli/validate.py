from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import complain, emit, errors_as
from soupctl.views.text import plain
from soupctl_crds.diagnostics import count


def validate(directory: Directory = HERE, output: Output = Format.TEXT) -> int:
    """Check the manifests and local data alone, whatever has been built."""
    from soupctl.operations.load import validate

    with errors_as(output):
        report = validate(directory)
    complain(report.errors)
    problems = len(report.errors) + len(report.blocked)
    verdict = (
        f"{count(problems, 'problem')}."
        if problems
        else f"Valid: {count(report.up_to_date, 'resource')}."
    )
    blocked = [plain(f"{remark.address}: {remark.detail}") for remark in report.blocked]
    document = {key: report.to_json()[key] for key in ("errors", "blocked")}
    emit(output, {"valid": not problems, **document}, lambda: [*blocked, verdict])
    return report.exit_code
