"""Fixtures for the simulated bench and for the fake Raspberry Pi."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from cork_device.simulation.hardware import SimulatedBench
from tests.support.rigs import LAPTOP_PYTHON
from tests.support.stand_ins.fake_pi import FakePi


@pytest.fixture(scope="session")
def bench_inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bench")
    subprocess.run(
        [LAPTOP_PYTHON, Path(__file__).with_name("make_camera_inputs.py"), directory], check=True
    )
    return directory


@pytest.fixture(scope="session")
def pieces(bench_inputs):
    """Pairs of heads of synthetic 24 mm stoppers, under a steady light."""
    return [list(piece) for piece in np.load(bench_inputs / "pieces.npy")]


@pytest.fixture(scope="session")
def calibration(pieces):
    return SimulatedBench().calibrate(pieces[0][0])


@pytest.fixture
def bench(calibration):
    return SimulatedBench(calibration)


@pytest.fixture
def fake_pi(tmp_path, monkeypatch):
    """Fake Raspberry Pi hardware, for this process and for its subprocesses."""
    if sys.platform != "linux":
        pytest.skip("the Pi's libraries need Linux")
    if not all(map(find_spec, ["picamera2", "RPi", "videodev2"])):
        pytest.skip("pip install --no-deps -r tools/driver-requirements.txt")
    workshop = FakePi(tmp_path / "workshop")
    environment = workshop.build()
    # picamera2 leaves the name of its last tuning file in the environment.
    for name, value in (environment | {"LIBCAMERA_RPI_TUNING_FILE": ""}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(environment["PYTHONPATH"].split(":")[0])
    yield workshop
    # Reset the libraries' singletons, as a new process would.
    if "libcamera" in sys.modules:
        sys.modules["libcamera"].CameraManager.singleton.cache_clear()
        sys.modules["picamera2"].Picamera2._cm._cms = None
