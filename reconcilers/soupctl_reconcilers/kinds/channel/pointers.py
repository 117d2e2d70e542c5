"""What stands at a destination where a channel's pointer belongs."""

from collections.abc import Iterable
from dataclasses import dataclass

from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.channels.journal import Entry
from soupctl_reconcilers.releases.channels.pointer import Pointer
from soupctl_reconcilers.releases.destinations.destination import Destination


@dataclass(frozen=True)
class FoundPointer:
    label: str
    fault: str | None = None
    """Why it is no sound pointer, in words that follow its label."""
    bundle: str | None = None
    pointer: Pointer | None = None
    signer: Signer | None = None

    def __str__(self) -> str:
        if self.fault or not self.pointer:
            return f"{self.label} {self.fault}"
        version, sequence = self.pointer.version or "nothing", self.pointer.sequence
        return f"{self.label} names {version}, with sequence {sequence}"


def look_up(
    destination: Destination, channel: str, head: Entry | None, signers: Iterable[Signer]
) -> FoundPointer:
    """The journal vouches for the bytes that it holds, which spares a signature check."""
    label = destination.statement_label(layout.CHANNELS, channel)
    if (data := destination.statement(layout.CHANNELS, channel)) is None:
        return FoundPointer(label, "is gone")
    if head and data == head.bundle.encode():
        pointer, signer = head.pointer, head.signer
    else:
        from soupctl_reconcilers.releases.verification.pointers import read_pointer
        from soupctl_reconcilers.releases.verification.statements import RejectedError

        try:
            trusted = dict.fromkeys([*signers, *([head.signer] if head else [])])
            pointer, signer = read_pointer(data, destination.name, channel, list(trusted))
        except RejectedError as rejection:
            return FoundPointer(label, rejection.args[0])
    fault = destination.stray_tag(channel, pointer.version)
    return FoundPointer(label, fault, data.decode(errors="replace"), pointer, signer)
