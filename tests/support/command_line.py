"""Runs `run_cork` in a subprocess, as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

# On a Pi stack, the laptop's tools live in another interpreter.
LAPTOP_PYTHON = os.environ.get("CORK_LAPTOP_PYTHON", sys.executable)


@dataclass
class CommandResult:
    exit_status: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def record(self):
        (record,) = self.records
        return record

    @property
    def error_line(self):
        (line,) = self.stderr.splitlines()
        return line


def run_cork_with(python, arguments, **options):
    command = [python, "-m", "cork_host", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in process.stderr, process.stderr
    return CommandResult(process.returncode, process.stdout, process.stderr)


def run_cork(*arguments, status=0, cwd=None):
    result = run_cork_with(LAPTOP_PYTHON, arguments, cwd=cwd)
    assert result.exit_status == status, result.stderr
    return result
