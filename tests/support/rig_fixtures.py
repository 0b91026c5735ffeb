"""Fixtures for a rig that replays synthetic photos."""

import subprocess

import pytest

from cork_shared.protocol.requests import Flash
from tests.support.command_line import LAPTOP_PYTHON
from tests.support.paths import PROJECT_ROOT
from tests.support.rigs import run_rig


def _generate_inputs(directory, *options):
    script = PROJECT_ROOT / "tools" / "rig_inputs.py"
    subprocess.run(
        [LAPTOP_PYTHON, script, directory, *options], check=True, stdout=subprocess.DEVNULL
    )
    return directory


@pytest.fixture(scope="session")
def rig_inputs(tmp_path_factory):
    return _generate_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="session")
def reference_inputs(tmp_path_factory):
    """Four reference corks, a model that knows them, and two trays of them and six other corks."""
    return _generate_inputs(tmp_path_factory.mktemp("reference_inputs"), "--references")


@pytest.fixture(scope="session")
def photos(rig_inputs):
    """Six synthetic pieces each of Extra, Flor and Superior, which is their order of replay."""
    return rig_inputs / "photos"


@pytest.fixture(scope="session")
def model_blobs(rig_inputs):
    return {path.stem: path.read_bytes() for path in rig_inputs.glob("*.cork")}


@pytest.fixture
def state_directory(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def empty_rig(state_directory, photos):
    with run_rig(state_directory, photos) as rig:
        yield rig


@pytest.fixture
def rig(empty_rig, model_blobs):
    empty_rig.execute(Flash(model_blobs["scaled"]))
    return empty_rig
