"""The built wheel, run from outside the checkout: nothing that a user needs may be left out."""

import os
import subprocess
import sys
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support.command_line import run_cork
from tests.support.paths import PROJECT_ROOT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(PROJECT_ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_every_source_file(installed):
    for package in PROJECT_ROOT.glob("*/cork_*"):
        for file in package.rglob("*.*"):
            if "__pycache__" not in file.parts:
                assert (installed / file.relative_to(package.parent)).exists(), file


def test_the_demo_runs_from_the_wheel_and_ends_with_the_lot_report(installed, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(installed)}
    command = [sys.executable, "-m", "cork_host", "demo"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "ended with 70 pieces" in done.stdout
    assert "DEMO-1" in (tmp_path / "cork-demo" / "lot-report.html").read_text(encoding="utf-8")


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "photos").mkdir()
    assert "holds other files" in run_cork("demo", tmp_path, status=2).error_line
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
