import os
import subprocess
import sys

import pytest

from tests.support.command_line import run_cork

# Presses Ctrl+C at the moment when a module starts to load.
INTERRUPTED_AT = """
import signal, sys
class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            {how}
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def with_an_error_of_its_own():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("cannot load") from None
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
from {entry} import main
main()
"""


def test_help_groups_the_verbs_and_each_can_be_loaded():
    from cork_host.cli import verbs

    said = run_cork("--help").stdout
    lines = "Daily work:", "  grade ", "Setting up:", "  train ", "Research:", "  study "
    places = [said.index(f"\n{start}") for start in lines]
    assert places == sorted(places)
    assert all(verbs.cork.get_command(None, verb).help for verb in verbs.VERBS)


@pytest.mark.parametrize(
    ("entry", "module", "how"),
    [
        ("cork_host.cli.main", "click", "signal.raise_signal(signal.SIGINT)"),
        ("cork_host.cli.main", "numpy", "with_an_error_of_its_own()"),
        ("cork_host.cli.main", "numpy", "Finalised()"),
    ],
)
def test_an_early_interrupt_gives_one_line(entry, module, how):
    program = INTERRUPTED_AT.format(entry=entry, module=module, how=how)
    command = [sys.executable, "-c", program, "grade", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.split()[1:]) == (130, ["stopped"])


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
@pytest.mark.parametrize("redirection", [">&-", ">&- 2>&-", "| true", "> /dev/full"])
def test_a_closed_or_full_stdout_gives_no_traceback(model, redirection):
    line = f'"$0" -m cork_host inspect "$1" {redirection}'
    done = subprocess.run(["sh", "-c", line, sys.executable, model], capture_output=True, text=True)
    assert len(done.stderr.splitlines()) == ("full" in redirection)
