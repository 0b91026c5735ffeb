"""The state of the fake hardware, kept in a directory so that several processes share it."""

import json
import os
import time
from pathlib import Path

import numpy as np

DIRECTORY_VARIABLE = "CORK_STAND_IN"
LIGHT_PIN = 12
# The shape of a stock tuning file, with both of the algorithms that adapt to the scene.
STOCK_TUNING = {
    "version": 2.0,
    "algorithms": [
        {"rpi.black_level": {"black_level": 4096}},
        {"rpi.af": {"map": [0.0, 445, 15.0, 925]}},
        {
            "rpi.alsc": {
                "omega": 1.3,
                "n_iter": 100,
                "luminance_strength": 0.5,
                "luminance_lut": [3.0] + [1.0] * 191,
            }
        },
        {"rpi.contrast": {"ce_enable": 1, "gamma_curve": [0, 0, 8192, 25744, 65535, 65535]}},
    ],
}


def wait_until(condition, timeout_s=60):
    """Poll `condition` until it is truthy, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.01)
    return value


class FakePi:
    def __init__(self, directory=None):
        self.directory = Path(directory or os.environ[DIRECTORY_VARIABLE])

    def build(self):
        """Create the state files, and return the environment that makes a process use the fakes."""
        tunings = self.directory / "libcamera/src/ipa/rpi/vc4/data"
        tunings.mkdir(parents=True)
        for model in "imx708", "imx477":
            (tunings / f"{model}.json").write_text(json.dumps(STOCK_TUNING))
        (self.directory / "edges").touch()
        state = {"cameras": ["imx708"], "stalled": False, "optics": {}, "down": [], "busy": []}
        self._write_atomically("state", json.dumps(state).encode())
        paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {
            DIRECTORY_VARIABLE: str(self.directory),
            "HOME": str(self.directory),
            "PYTHONPATH": os.pathsep.join(paths),
            "RPI_LGPIO_REVISION": "d04170",
            "RPI_LGPIO_CHIP": "0",
        }

    def read_state(self):
        return json.loads((self.directory / "state").read_bytes())

    def update_state(self, **state):
        self._write_atomically("state", json.dumps(self.read_state() | state).encode())

    def set_scene(self, scene, camera=0):
        self._write_atomically(f"scene{camera}", scene.tobytes())

    def read_scene(self, camera, width, height):
        path = self.directory / f"scene{camera}"
        if not path.exists():
            return np.full((height, width, 3), 128, np.uint8)
        return np.fromfile(path, np.uint8).reshape(height, width, 3)

    def press(self, pin=5):
        """Press and release `pin`, holding each level until the driver has debounced it."""
        for down in [], [pin], []:
            self.update_state(down=down)
            wait_until(lambda down=down: self._is_debounced(pin, bool(down)))

    def mark_debounced(self, pin, down):
        (self.directory / f"debounced{pin}").write_text(str(down))

    def _is_debounced(self, pin, down):
        path = self.directory / f"debounced{pin}"
        return path.exists() and path.read_text() == str(down)

    def drive_pin(self, pin, level):
        with (self.directory / "edges").open("a") as edges:
            edges.write(f"{time.monotonic_ns()} {pin} {level}\n")

    def read_edges(self, pin=None):
        """Return every write to an output, as (time in ns, pin, level)."""
        lines = (self.directory / "edges").read_text().split("\n")[:-1]
        edges = [tuple(map(int, line.split())) for line in lines]
        return [edge for edge in edges if pin in (None, edge[1])]

    def get_high_pins(self, at_ns=None):
        levels = {
            pin: level for time_ns, pin, level in self.read_edges() if time_ns <= (at_ns or time_ns)
        }
        return {pin for pin, level in levels.items() if level}

    def _write_atomically(self, name, content):
        temp_path = self.directory / "temp"
        temp_path.write_bytes(content)
        temp_path.replace(self.directory / name)
