"""One release on all of a Server's replicas: what is amiss with it, and how that is put right."""

import posixpath
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from soupctl_crds.diagnostics import Diagnostic, SoupError, some
from soupctl_crds.identity import canonical, short
from soupctl_crds.refusals import DeployError
from soupctl_crds.release import ReleaseSpec
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.disk.files import remove, staging, write_atomically
from soupctl_reconcilers.kinds.server import base_files, bases, probe
from soupctl_reconcilers.kinds.server.directory import Directory
from soupctl_reconcilers.kinds.server.replicas.llamacpp import LlamaCpp
from soupctl_reconcilers.kinds.server.replicas.replica import Replica, ReplicaError
from soupctl_reconcilers.kinds.server.replicas.vllm import Sglang, Vllm
from soupctl_reconcilers.outputs import ModelOutputs, Seal
from soupctl_reconcilers.releases import copies, publishing
from soupctl_reconcilers.releases.destinations.copy import Copy
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.destinations.folder import list_folder
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.versions import Versions

TYPES: dict[str, type[Replica]] = {"llamacpp": LlamaCpp, "vllm": Vllm, "sglang": Sglang}
_UNLOADS = 4


def versioned(seal: Seal) -> str:
    return f"{seal.name}@{seal.version}"


class Deployment:
    def __init__(
        self,
        spec: ServerSpec,
        name: str,
        context: Context,
        models: Iterable[ModelOutputs] = (),
        *,
        anew: bool = False,
    ) -> None:
        """`anew` takes the replicas as they are, and forgets what was known of their base."""
        self.name, self.context, self._models, self._anew = name, context, list(models), anew
        self.directory = Directory(spec, name, context.root)
        self.replicas = [TYPES[spec.type](url, self.directory) for url in spec.urls]

    @property
    def trial(self) -> str:
        """Return a name that no gateway asks for."""
        return f"{self.name}@_trial"

    def directory_faults(self, seal: Seal) -> list[str]:
        reread = self.context.purpose is not Purpose.PLAN
        faults = self.directory.faults(seal, self.context.cache, reread=reread)
        faults = faults or [*filter(None, [base_files.fault(self.directory, seal, self.context)])]
        lacking = f"{self.directory.spec.dir} lacks the probe's record of {seal.version}"
        return faults or ([] if self._record(seal) else [lacking])

    def fault(self, replica: Replica, name: str, seal: Seal) -> str | None:
        """An answer that is off is asked for once more, since load can blur one reading."""
        listed = replica.listed()
        if name not in listed:
            return f"{replica.url} does not list {name}"
        if posixpath.normpath(listed[name] or "") != self.directory.mounted(seal):
            return f"{replica.url} has loaded {name} from elsewhere"
        if replica.has_another_base(name, seal):
            return f"{replica.url} has {name} on another base"
        if (record := self._record(seal)) is None:
            return None
        for _ in range(2):
            reading = probe.read(replica, replica.model(name), seal)
            if any(record.base):
                probe.require_some(replica, reading)
            if not (found := record.fault(reading)):
                return None
        return f"{replica.url}: {name} {found}"

    def model(self, replica: Replica, name: str) -> str:
        """Return the model to ask it for. If it is away, another replica may know."""
        for each in (replica, *self.replicas):
            with suppress(ReplicaError):
                return each.model(name)
        return replica.model(name)

    def own(self, replica: Replica) -> dict[str, str]:
        """Map each name that soupctl has loaded there to the digest of its folder."""
        listed = replica.listed().items()
        return {
            name: posixpath.basename(posixpath.normpath(path))
            for name, path in listed
            if path and self.directory.has(path) and name.partition("@")[0] == self.name
        }

    def stage(self, seal: Seal, release: ReleaseSpec) -> bool:
        """Put verified files and their base in place, and return whether that was needed."""
        was_amiss = self._stage_files(seal, release)
        return base_files.provide(self.directory, seal, self._models, self.context) or was_amiss

    def _stage_files(self, seal: Seal, release: ReleaseSpec) -> bool:
        store, folder = self.context.store, self.directory.folder(seal)
        if withdrawn := self.directory.why_withdrawn(seal):
            raise DeployError(withdrawn, "put another version in its channel")
        if not self.directory.faults(seal, self.context.cache, reread=True):
            self._verify(folder, seal)
            return False
        places = list(open_destinations(release.publish, seal.name, self.context.root))
        if withdrawn := self._why_withdrawn(seal, places):
            raise DeployError(withdrawn, "put another version in its channel")
        if not all(map(store.is_at_hand, seal.files.values())):
            publishing.take_in(places, seal, seal.signer, self.context)
        with staging(self.directory.path) as staged:
            store.export(seal.files, staged)
            self._verify(staged, seal)
            remove(folder)
            staged.rename(folder)
        return True

    def serve(self, replica: Replica, name: str, seal: Seal, *, anew: bool = False) -> None:
        """Unless `anew`, it leaves alone a name that answers rightly already."""
        if not anew and self._record(seal) and not self.fault(replica, name, seal):
            return
        trial = self.trial  # A new base must pass before it answers to a live name.
        if self._record(seal) is None and name != trial and replica.has_another_base(name, seal):
            try:
                self.serve(replica, trial, seal)
            finally:
                replica.unload(trial)
        self.context.progress.note(f"loading {name} on {replica.url}")
        try:
            self._load(replica, name, seal)
        except SoupError as error:
            if name != self.name and not isinstance(error, ReplicaError):
                with suppress(ReplicaError):  # It would answer under its version's name.
                    replica.unload(name)
            raise

    def remember_base(self, seal: Seal) -> None:
        if found := self._record(seal):
            bases.remember(self.directory, seal, found)

    def serving(self) -> str | None:
        """Return the version that answers to the stable name on the first replica that has one."""
        versions = {folder.name: version for folder, version in self.directory.versions().items()}
        for replica in self.replicas:
            with suppress(ReplicaError):
                if version := versions.get(self.own(replica).get(self.name, "")):
                    return version
        return None

    def switch(self, seal: Seal, previous: Seal | None, *, each_alone: bool) -> list[Diagnostic]:
        """Give the stable name to a staged version. If any replica fails, all go back.

        `each_alone` lets the others stay, and then the failures are returned, unless none is left.
        """
        groups = [[each] for each in self.replicas] if each_alone else [self.replicas]
        failed = [self._switch(group, seal, previous) for group in groups]
        failures = [failure for each in failed for failure in each]
        if all(failed):
            raise DeployError.of(failures)
        return failures

    def _switch(
        self, replicas: list[Replica], seal: Seal, previous: Seal | None
    ) -> list[Diagnostic]:
        switched: list[Replica] = []
        try:
            for replica in replicas:
                self.serve(replica, versioned(seal), seal)
            for replica in replicas:
                switched.append(replica)
                self.serve(replica, self.name, seal)
        except SoupError as error:
            return [
                *error.diagnostics,
                *self.at_each(switched, lambda r: self._go_back(r, previous)),
            ]
        return []

    def prune(self, replica: Replica, goes: Callable[[str], bool], *, stable: bool = False) -> None:
        """Unload the versions whose folders `goes` picks, and if asked the stable name.

        The listing is read again, since SGLang loads a name anew for a request that was under way.
        """
        for _ in range(_UNLOADS):
            own = self.own(replica).items()
            due = [name for name, digest in own if goes(digest) or (stable and name == self.name)]
            if not due:
                return
            for name in due:
                replica.unload(name)
        raise replica.error(f"goes on listing {some(due)}, which it was told to unload")

    def clear(self, goes: Callable[[str], bool], *, stable: bool = False) -> list[Diagnostic]:
        """Delete the files first, so that no replica can load them again, and then unload."""
        self.directory.note_withdrawn(
            Versions.seen_from(self.context).withdrawn(self.name).values()
        )
        for folder in filter(lambda folder: goes(folder.name), self.directory.versions()):
            self.directory.discard(folder)
        return self.at_each(self.replicas, lambda each: self.prune(each, goes, stable=stable))

    @staticmethod
    def at_each(replicas: Iterable[Replica], action: Callable[[Replica], None]) -> list[Diagnostic]:
        """One that fails holds up no other."""
        failures: list[Diagnostic] = []
        for replica in replicas:
            try:
                action(replica)
            except SoupError as error:
                failures += error.diagnostics
        return failures

    def _load(self, replica: Replica, name: str, seal: Seal) -> None:
        if self._record(seal):
            replica.load(name, seal)
            if fault := self.fault(replica, name, seal):
                remedy = "check its base; if that was changed on purpose, `--replace` this resource"
                raise SoupError(f"{fault}, though it has just loaded it", remedy)
            return
        with replica.bare(seal) as bare:
            base = probe.read(replica, bare, seal)
        is_known = self._require_its_base(replica, seal, base)
        replica.load(name, seal)
        found = probe.first_fingerprint(replica, name, seal, base)
        was_compared = probe.answers_as_gated(replica, name, seal, found, self.context.store)
        if not (was_compared or is_known or self._anew) and self.directory.gates(seal):
            raise SoupError(
                f"nothing shows that {replica.url} has the base of {versioned(seal)}: "
                "this store has no answers from its gates",
                "check the base yourself, then `--replace` this resource",
            )
        write_atomically(self.directory.record(seal), canonical(found.plain()))
        self.remember_base(seal)

    def _require_its_base(self, replica: Replica, seal: Seal, reading: probe.Reading) -> bool:
        """Raise if the replica is known to have another base. Return whether it has this one."""
        if self.directory.spec.writes_bases_as:
            return True
        wanted, known = self.directory.base(seal), bases.recognise(self.directory, reading)
        if bases.weights_of(wanted) in {each.weights for each in known.values()}:
            return True
        for file, other in known.items():
            if not self._anew:
                raise SoupError(
                    f"{replica.url} has the base {other.name} ({short(other.weights)}), and "
                    f"{versioned(seal)} is for {wanted.public_name} "
                    f"({short(bases.weights_of(wanted))})",
                    "set `base` to that one"
                    if self.directory.spec.base
                    else "start it on that one",
                )
            file.unlink()
        return False

    def _why_withdrawn(self, seal: Seal, places: Iterable[Destination]) -> str | None:
        """Ask the destinations, for a checkout that is behind. One that is away stops nothing."""
        for place in places:
            with suppress(SoupError):
                if words := Versions.seen_from(self.context).why_withdrawn(seal, place):
                    return words
        return None

    def _go_back(self, replica: Replica, previous: Seal | None) -> None:
        if previous:
            self.serve(replica, self.name, previous)
        else:
            self.prune(replica, lambda _: False, stable=True)

    def _record(self, seal: Seal) -> probe.Fingerprint | None:
        with suppress(FileNotFoundError, ValidationError):
            return probe.Fingerprint.model_validate_json(self.directory.record(seal).read_bytes())
        return None

    @staticmethod
    def _verify(folder: Path, seal: Seal) -> None:
        found = copies.attested(Copy(list_folder(folder)), seal.signer)
        if not (found and found.seal == seal):
            raise DeployError(f"{versioned(seal)} does not verify", "`soupctl drift` says more")
