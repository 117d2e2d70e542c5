"""The `drop`, `replace` and `redact` that a file calls for, so that its first plan is clean."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from soupctl.scaffold.gates import Task
from soupctl.scaffold.profile import Profile, profile
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import count
from soupctl_crds.validation import validated
from soupctl_reconcilers.records.cleaning import WORDS
from soupctl_reconcilers.records.labels import spellings


def remedies(path: Path, written: dict[str, Any]) -> tuple[dict[str, Any], Profile]:
    """Return those fields of the Dataset, and what the file holds once they are applied."""

    def read(fields: dict[str, Any]) -> Profile:
        return profile(path, validated(DatasetSpec, written | fields, ()))

    fields: dict[str, Any] = {"drop": ["blank"]}  # A missing answer would stop the reader.
    found = read(fields)
    for flaw in found.flaws:
        fields[flaw.setting] = list(dict.fromkeys([*fields.get(flaw.setting, ()), flaw.value]))
    if found.task is Task.LABELS:
        fields["drop"].append("conflicting")
        if found.answer_column and (respelt := spellings(found.answers)):
            fields["replace"] = {found.answer_column: respelt}
    if fields != {"drop": ["blank"]}:
        found = read(fields)
    fields["drop"] = [reason for reason in fields["drop"] if found.dropped[reason]]
    return {name: value for name, value in fields.items() if value}, found


def notes(fields: dict[str, Any], found: Profile) -> Iterator[str]:
    if found.dropped:
        each = (f"{rows:,} {WORDS.get(why, why)}" for why, rows in found.dropped.items())
        yield f"`drop` leaves out {count(found.dropped.total(), 'row')}: {', '.join(each)}."
    for column, respelt in fields.get("replace", {}).items():
        yield f"`replace` joins {count(len(respelt), 'other spelling')} of labels in `{column}`."
    if "redact" in fields:
        yield f"`redact` puts a placeholder where a row has any of {', '.join(fields['redact'])}."
