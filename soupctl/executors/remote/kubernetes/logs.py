"""A pod's log, turned back into progress."""

import threading

from soupctl.executors.remote.kubernetes.cluster import Cluster, ClusterError, UnreachableError
from soupctl.executors.remote.orders import relay
from soupctl_reconcilers.events import Progress

_SECONDS_TO_DRAIN = 5


class LogStream:
    """Nothing rests on it: the result comes through the store."""

    def __init__(
        self, cluster: Cluster, pod: str, progress: Progress, ended: threading.Event
    ) -> None:
        self._cluster, self._pod, self._progress, self._ended = cluster, pod, progress, ended
        self._latest = ("", "")
        self._is_last, self._is_muted = threading.Event(), False
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """The container has ended, so one more reading gets all that there is."""
        self._is_last.set()

    def close(self, *, drain: bool) -> None:
        self.finish()
        self._thread.join(_SECONDS_TO_DRAIN if drain else 0)
        self._is_muted = True

    def _follow(self) -> None:
        """A connection may drop at any time, and the next begins at the first line again."""
        while not self._is_muted:
            is_last, seen = self._is_last.is_set(), self._latest
            try:
                for line in self._cluster.log(self._pod):
                    stamp, _, text = line.partition(" ")
                    self._latest = max(self._latest, moment := _moment(stamp))
                    if moment > seen and not self._is_muted:
                        relay(text, self._progress)
            except UnreachableError:
                pass
            except ClusterError as error:
                if not (self._is_muted or any(seen)):
                    self._progress.note(str(error))
                return
            if is_last:
                return
            self._ended.set()
            self._is_last.wait(2)


def _moment(stamp: str) -> tuple[str, str]:
    """RFC 3339, in a form that sorts however many digits its fraction has."""
    seconds, _, fraction = stamp.removesuffix("Z").partition(".")
    return seconds, fraction.ljust(9, "0")
