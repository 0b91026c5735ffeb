"""The processes that compile ahead, whose failure nothing else would show."""

import subprocess
import sys

import pytest

from cork_host.cli.first_run import _LATER_STAGES


@pytest.mark.parametrize("stage", _LATER_STAGES)
def test_each_stage_runs_on_the_test_card(stage):
    command = [sys.executable, "-m", "cork_host.cli.compile_ahead", stage]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
