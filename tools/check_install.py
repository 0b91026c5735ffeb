"""Trains, grades and reports with the installed `cork` command, on synthetic cork.

tools/test-install.sh runs this in a venv that has no development dependencies.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cork_host.sync.discovery import run_simulated_rig
from cork_host.synthetic import write_dataset

GRADE_COUNT = 3
TEST_PIECES_PER_GRADE = 4
PHOTO_SIZE = (320, 240)
# Guessing gets 4 of the 12 test pieces right.
MIN_CORRECT_COUNT = 9


def run_cork(*arguments):
    """Returns the command's JSON records. It must exit with 0 and emit no Python warning."""
    command = [Path(sys.executable).with_name("cork"), *map(str, arguments)]
    environment = os.environ | {"PYTHONWARNINGS": "default"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command} exited with {result.returncode}: {result.stderr}"
    assert "Warning: " not in result.stderr, f"{command} emitted a warning: {result.stderr}"
    return list(map(json.loads, result.stdout.splitlines())) if "--json" in arguments else []


def check_method(method, directory, training_set, test_set):
    model, lots, report = (directory / f"{method}{suffix}" for suffix in (".cork", "", "-lot.html"))
    run_cork("train", training_set, "-o", model, "--method", method)
    records = run_cork("grade", model, test_set, "--lot", "Bale 17", "--into", lots, "--json")
    assert len(records) == GRADE_COUNT * TEST_PIECES_PER_GRADE, records
    correct_count = sum(
        record["grade"] == Path(record["files"][0]).parent.name for record in records
    )
    assert correct_count >= MIN_CORRECT_COUNT, records
    run_cork("report", lots, "--lot", "Bale 17", "-o", report)
    assert "Bale 17" in report.read_text(encoding="utf-8")

    # The rig uses LiteRT if it is installed and the core's integer network otherwise.
    with run_simulated_rig(directory / f"{method}-rig", test_set) as rig:
        run_cork("flash", model, "--port", rig.link)
        rig_records = run_cork("trigger", "--count", len(records), "--port", rig.link, "--json")
    assert [record["grade"] for record in rig_records] == [record["grade"] for record in records]
    print(f"{method}: {correct_count} of {len(records)} correct, and the simulated rig agrees")


def main():
    with TemporaryDirectory() as name:
        directory = Path(name)
        options = {"grades": GRADE_COUNT, "size": PHOTO_SIZE}
        training_set = write_dataset(directory / "training", 10, seed=1, **options)
        test_set = write_dataset(directory / "test", TEST_PIECES_PER_GRADE, seed=2, **options)
        for method in "ordinal", "neural":
            check_method(method, directory, training_set, test_set)
        # The only command that imports scikit-image.
        study = directory / "study.html"
        run_cork("study", training_set, "-o", study)
        assert "Otsu" in study.read_text(encoding="utf-8")


if __name__ == "__main__":
    main()
