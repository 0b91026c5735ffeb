"""The --verbose flag, which enables the debug log on stderr."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.command_line import run_cork
from tests.support.paths import FROZEN_DIRECTORY

MODEL = FROZEN_DIRECTORY / "format-1" / "simple.cork"
LOG_RECORD = r"\d\d:\d\d:\d\d\.\d{3} DEBUG cork_\w+(\.\w+)+: .+"


def test_verbose_logs_to_stderr_only_before_or_after_verb():
    quiet = run_cork("inspect", MODEL, "--json")
    assert quiet.stderr == ""
    for arguments in ("--verbose", "inspect"), ("inspect", "--verbose"):
        verbose = run_cork(*arguments, MODEL, "--json")
        assert verbose.stdout == quiet.stdout
        assert f"read model {quiet.record['model_id']}" in verbose.stderr
        assert all(re.fullmatch(LOG_RECORD, line) for line in verbose.stderr.splitlines())


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_verbose_is_accepted_by_cork_rig(arguments):
    command = [sys.executable, "-m", "cork_device", *arguments]
    assert "--verbose" in subprocess.check_output(command, text=True)


def test_verbose_is_accepted_by_nested_verb():
    assert "--verbose" in run_cork("lot", "start", "--help").stdout


@pytest.mark.skipif(sys.platform == "win32", reason="file names cannot hold control characters")
def test_verbose_escapes_control_characters(tmp_path):
    path = shutil.copy(MODEL, tmp_path / "a\x1b[2J\nb.cork")
    assert r"a\x1b[2J\nb.cork" in run_cork("--verbose", "inspect", path).stderr
