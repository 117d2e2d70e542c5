"""`drift --notify`. A webhook's URL is its password, so nothing here ever shows it."""

import re
from dataclasses import dataclass, field
from typing import Any

from soupctl.engine.results import DriftReport
from soupctl.views import plans
from soupctl.views.text import plain
from soupctl_crds.diagnostics import SoupError

_URL = re.compile(r"https?://(?P<host>[^\s/?#@]+)(?P<path>/[^\s?#]*)?(\?\S*)?")
_DISCORD = re.compile(r"/api(/v\d+)?/webhooks/\d+/[\w-]+/?")
_SLACK = re.compile(r"/services/T\w+/B\w+/\w+/?")
_DISCORD_LIMIT = 2_000
_SLACK_LIMIT = 3_000


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)

    def __post_init__(self) -> None:
        if not _URL.fullmatch(self.url):
            raise SoupError(
                "`--notify` was not given a webhook's URL",
                "give one that starts with https://, and has no user name or password",
            )

    def post(self, report: DriftReport) -> None:
        from soupctl_reconcilers.clients.http import PostError, post_json

        try:
            post_json(self.url, self._body(report), retries=3, timeout=20)
        except PostError as error:
            raise SoupError(f"nobody was notified: the webhook {error}", "check its URL") from None

    def _body(self, report: DriftReport) -> dict[str, Any]:
        """Findings hold names from manifests and files, which must not mention anyone."""
        parts = _URL.fullmatch(self.url)
        assert parts is not None
        if _DISCORD.fullmatch(parts["path"] or ""):
            return {"content": _message(report, _DISCORD_LIMIT), "allowed_mentions": {"parse": []}}
        if parts["host"] == "hooks.slack.com" or _SLACK.fullmatch(parts["path"] or ""):
            text = _message(report, _SLACK_LIMIT)
            return {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")}
        errors = [{"address": found.address, "message": found.message} for found in report.errors]
        return report.to_json() | {"errors": errors, "text": _message(report, _SLACK_LIMIT)}


def _message(report: DriftReport, limit: int) -> str:
    findings = [
        *(f"{remark.address}: {remark.detail}" for remark in report.resource_drift),
        *(f"{remark.address} was not checked: {remark.detail}" for remark in report.unchecked),
        *(f"{found.address or 'error'}: {found.message}" for found in report.errors),
    ]
    lines = [f"soupctl drift: {plans.verdict(report)}"]
    for shown, finding in enumerate(findings):
        line, rest = f"- {plain(finding)[:400]}", f"and {len(findings) - shown:,} more"
        if len("\n".join([*lines, line, rest])) > limit:
            return "\n".join([*lines, rest])
        lines.append(line)
    return "\n".join(lines)
