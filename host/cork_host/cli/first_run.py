"""The first run after installing: it says why it is slow, and compiles on several cores."""

import atexit
import os
import subprocess
import sys
from functools import cache

from numba.core import event

from cork_host.cli.output import print_status

# The arguments of `compile_ahead`. This process needs the head finder first, and compiles that.
_LATER_STAGES = ("features", "quality")


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    seen = False

    def on_start(self, _: object) -> None:
        if not self.seen:
            self.seen = True
            print_status("Compiling the vision code. This happens once, and takes some seconds.")
            if (os.cpu_count() or 1) > 1:
                _start_compilers()

    def on_end(self, _: object) -> None:
        pass


def _start_compilers() -> None:
    """They leave their kernels on disk. Whatever they have not finished is compiled here."""
    for stage in _LATER_STAGES:
        compiler = subprocess.Popen(
            [sys.executable, "-P", "-m", "cork_host.cli.compile_ahead", stage],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        atexit.register(_stop_process, compiler)


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    process.wait()


@cache
def announce_compiling() -> None:
    event.register("numba:compile", _FirstCompilation())
