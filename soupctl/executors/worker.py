"""The child process of `LocalWorker`. It ends the moment that its parent does."""

import gc
import os
import sys

from soupctl.executors.pipes import Parent, Pipes


def main() -> None:
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # Full collections slow torch's import by 20%.
    pipes = Pipes(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # Whatever a library prints must not reach the pipe.
    Parent(pipes).serve()


if __name__ == "__main__":
    main()
