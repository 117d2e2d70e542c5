"""The table of `doctor`, to be pasted into a bug report."""

from soupctl.operations.doctor import Examination, Tried
from soupctl.views.text import table


def render(found: Examination) -> list[str]:
    pin = found.environment
    setting = {"soupctl": found.soupctl, "device": found.device} | {
        key: value for key, value in pin.items() if key != "packages"
    }
    rows = [
        (each.path, each.precision, _distance(each), f"{each.tolerance:g}", _result(each))
        for each in found.paths
    ]
    return [
        *table((setting | pin["packages"]).items()),
        "",
        *table([("PATH", "PRECISION", "DISTANCE", "ALLOWED", "RESULT"), *rows]),
    ]


def _distance(tried: Tried) -> str:
    return "-" if tried.error is None else f"{tried.error:.1e}"


def _result(tried: Tried) -> str:
    if tried.agrees:
        return "agrees"
    outcome = "not used" if tried.is_kernel else "avoid it here"
    return f"{outcome}: {tried.failure or 'it disagrees'}"
