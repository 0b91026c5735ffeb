"""Comparison of today's JSON output with output that a release produced."""

import json
import os

from tests.support.command_line import LAPTOP_PYTHON, run_cork_with

# Reports give dates in local time, and the recordings were made in UTC.
UTC_ENVIRONMENT = os.environ | {"TZ": "UTC"}


def find_differences(expected, actual, path="$"):
    """Yield a line for each value of `expected` that `actual` lacks or has changed.

    An object in `actual` may have additional keys. List lengths, types and values must be equal.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], f"{path}.{key}")
            else:
                yield f"{path}.{key}: missing; expected {value!r}"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, (left, right) in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(left, right, f"{path}[{index}]")
    elif type(expected) is not type(actual) or expected != actual:
        yield f"{path}: expected {expected!r}, got {actual!r}"


def assert_matches(expected, actual):
    differences = list(find_differences(expected, actual))
    assert not differences, "\n".join(differences)


def run_json_command(arguments, directory):
    """Run `cork ARGUMENTS --json` in `directory`, and return its exit status and its records."""
    result = run_cork_with(
        LAPTOP_PYTHON, [*arguments, "--json"], cwd=directory, env=UTC_ENVIRONMENT
    )
    return {"exit_status": result.exit_status, "records": result.records}


def load_json(path):
    return json.loads(path.read_text(encoding="utf-8"))
