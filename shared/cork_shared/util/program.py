"""Starting `cork` or `cork-rig`, so that neither Ctrl+C nor a closed stream gives a traceback.

This module imports nothing slow, because Ctrl+C must be handled before the libraries load.
"""

import _thread
import io
import os
import signal
import sys
from collections.abc import Callable

EXIT_INTERRUPTED = 130


def start_program(program: str, run: Callable[[], object]) -> None:
    """Call `run`, which does the imports too.

    On Ctrl+C, print one line and exit with status 130.
    """
    interrupts = []

    def handle_interrupt(*_: object) -> None:
        interrupts.append(True)
        raise KeyboardInterrupt

    try:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, handle_interrupt)
        sys.unraisablehook = _resend_lost_interrupt
        _open_streams()
        run()
    except BaseException as error:
        # A library that is interrupted while it loads may raise an error of its own instead.
        if isinstance(error, SystemExit) or not (
            interrupts or isinstance(error, KeyboardInterrupt)
        ):
            raise
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        sys.stderr.write(f"{program}: stopped\n")
        sys.exit(EXIT_INTERRUPTED)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        _drop_unwritable_output()


def _resend_lost_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python prints and ignores an exception from a finalizer or a C callback."""
    if unraisable.exc_type is KeyboardInterrupt:
        _thread.start_new_thread(_thread.interrupt_main, ())
    else:
        sys.__unraisablehook__(unraisable)


def _open_streams() -> None:
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _drop_unwritable_output() -> None:
    """Discard unflushable output, for which Python would print an error at exit."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
