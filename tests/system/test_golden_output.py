"""The `--json` output of the commands equals that of release bb6fa0f, apart from added keys.

`frozen/golden/inputs.tar.xz` holds JPEG photos of synthetic cork, and `released.cork`, which the
release trained on `dataset` with a rule and a review fraction. Each case has a JSON file beside it
with the release's exit status and records. Change a recorded value only in a commit that says why.
"""

import shlex
import shutil

import pytest

from tests.support.golden import assert_matches, find_differences, load_json, run_json_command
from tests.support.paths import FROZEN_DIRECTORY

pytestmark = pytest.mark.laptop

GOLDEN = FROZEN_DIRECTORY / "golden"
TERMS = "at least 40% Extra or better, at most 30% below Superior"
# The commands of one case run in order, in one directory.
CASES = {
    "grade": [
        "grade released.cork singles refusals trays",
        "grade released.cork darker --reference darker-references",
    ],
    "measure": ["measure singles trays refusals", "measure singles --features published"],
    "train": [
        "train dataset -o default.cork --no-report --against released.cork",
        "train dataset -o scaled.cork --no-report --method scaled --features published",
        "grade default.cork singles",
    ],
    "lots": [
        "grade released.cork singles refusals --lot 'Fardo 1' --into lots --origin received",
        "grade released.cork singles trays --lot 'Fardo 1' --into lots",
        "grade released.cork trays --lot 'Fardo 2' --into lots --origin sorted --product Rolhas",
        "lots lots",
        f"report lots --lot 'Fardo 1' --agreed '{TERMS}' --lot-size 500 --against 'Fardo 2'",
        f"report lots --lot 'Fardo 2' --agreed '{TERMS}'",
    ],
}
# Their values come from the clock or from a random identifier.
VOLATILE_KEYS = {"date", "id"}


def mask_volatile_values(value):
    if isinstance(value, list):
        return [mask_volatile_values(item) for item in value]
    if isinstance(value, dict):
        return {
            key: "*" if key in VOLATILE_KEYS and item else mask_volatile_values(item)
            for key, item in value.items()
        }
    return value


def run_case(name, directory):
    shutil.unpack_archive(GOLDEN / "inputs.tar.xz", directory, filter="data")
    return {
        command: mask_volatile_values(run_json_command(shlex.split(command), directory))
        for command in CASES[name]
    }


@pytest.mark.parametrize("name", CASES)
def test_command_output_matches_release(name, tmp_path):
    expected = load_json(GOLDEN / f"{name}.json")
    if name == "train":
        # The id is a digest of the file, which a later model format changes.
        for record in (record for result in expected.values() for record in result["records"]):
            record.pop("model_id", None)
    assert_matches(expected, run_case(name, tmp_path))


def test_find_differences_allows_added_keys():
    assert not list(find_differences({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}], "d": 3}))


@pytest.mark.parametrize("actual", [{}, {"a": []}, {"a": [1, 1]}, {"a": [2]}, {"a": [True]}])
def test_find_differences_reports_other_changes(actual):
    assert len(list(find_differences({"a": [1]}, actual))) == 1
