"""Tells like changes and remarks once, so that the plan of a fleet fits on a screen.

Two are alike if they differ only in their own names and in the size of their work. One whose
fields change in another way than its siblings' always stands apart.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from soupctl.engine.results import Change, Reason, Remark
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import some
from soupctl_reconcilers.contract import Work

if TYPE_CHECKING:
    from soupctl.operations.inspection import Status

_CHANGES_SINGLY, _REMARKS_SINGLY = 20, 6
"""Up to this many are shown one by one."""
_FEWEST = 3
_NUMBER = re.compile(r"(?<![^\s(])(?:[\d-]+T[\d:]+Z|\d+(?:,\d{3})*(?:\.\d+)?)(?=[,;:)%]?(?:\s|$))")
"""A number or a time that stands by itself, and is no part of a name or a version."""
ItemT = TypeVar("ItemT", Change, Remark)


class Group(NamedTuple, Generic[ItemT]):
    shown: ItemT
    """With `*` for each one's name, and ranges for numbers that differ."""
    members: list[Address]

    @property
    def names(self) -> str:
        """Empty for one that stands alone."""
        names = [_name(address) for address in self.members]
        return f"{len(names):,} alike: {some(names, 6)}" if len(names) > 1 else ""


def changes(all_of_them: Sequence[Change]) -> list[Group[Change]]:
    def blanked(change: Change) -> Change:
        blank = _blanker(change.address)
        return Change(
            Address(blank(change.address)),
            change.action,
            change.work,
            blank(change.summary),
            tuple(_reason(reason, blank) for reason in change.reasons),
            change.previous_address,
        )

    def likeness(change: Change) -> Hashable:
        names_versions = change.work in (Work.PUBLISH, Work.PROMOTE, Work.DEPLOY)
        return repr(
            replace(change, summary=change.summary if names_versions else _shape(change.summary))
        )

    return list(_groups(all_of_them, blanked, likeness, "summary", _CHANGES_SINGLY))


def remarks(all_of_them: Sequence[Remark], singly: int = _REMARKS_SINGLY) -> list[Group[Remark]]:
    def blanked(remark: Remark) -> Remark:
        blank = _blanker(remark.address)
        return Remark(Address(blank(remark.address)), blank(remark.detail), blank(remark.remedy))

    return list(
        _groups(
            all_of_them,
            blanked,
            lambda r: replace(r, detail=_shape(r.detail)),
            "detail",
            singly,
        )
    )


def states(all_of_them: Sequence["Status"]) -> list[Group[Remark]]:
    """Return each with its state in the place of a remedy."""
    told = [Remark(each.address, each.detail, each.state) for each in all_of_them]
    return remarks(told, _CHANGES_SINGLY)


def _groups(
    items: Sequence[ItemT],
    blanked: Callable[[ItemT], ItemT],
    likeness: Callable[[ItemT], Hashable],
    text: str,
    singly: int,
) -> Iterator[Group[ItemT]]:
    alike: dict[Hashable, list[ItemT]] = {}
    for index, item in enumerate(items):
        key = likeness(blanked(item)) if len(items) > singly else index
        alike.setdefault(key, []).append(item)
    for members in alike.values():
        if len(members) < _FEWEST:
            yield from (Group(member, [member.address]) for member in members)
            continue
        shown = [blanked(member) for member in members]
        ranges: dict[str, Any] = {text: _with_ranges([getattr(each, text) for each in shown])}
        yield Group(replace(shown[0], **ranges), [member.address for member in members])


def _name(address: Address) -> str:
    return address.key or address.name


def _blanker(address: Address) -> Callable[[Any], Any]:
    own = re.compile(rf"(?<![\w-]){re.escape(_name(address))}(?![\w-])")
    return lambda text: own.sub("*", text) if isinstance(text, str) else text


def _reason(reason: Reason, blank: Callable[[Any], Any]) -> Reason:
    """The digest of an input is never shown, but only whether it is known."""
    if reason.path.startswith("spec."):
        return Reason(blank(reason.path), blank(reason.before), blank(reason.after))
    return Reason(blank(reason.path), None, bool(reason.after))


def _shape(text: str) -> str:
    return _NUMBER.sub("\0", text)


def _with_ranges(texts: list[str]) -> str:
    columns = zip(*map(_NUMBER.findall, texts), strict=True)

    def span(_: re.Match[str]) -> str:
        if len(numbers := set(next(columns))) == 1:
            return str(numbers.pop())
        in_order = sorted(numbers, key=lambda number: float(re.sub(r"[^\d.]", "", number)))
        return f"{in_order[0]}\u2013{in_order[-1]}"

    return _NUMBER.sub(span, texts[0])
