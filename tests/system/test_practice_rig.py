"""`cork-rig run --simulate` and `cork calibrate`, as real processes with no Pi."""

import json
import subprocess
import sys

from PIL import Image

from cork_host.sync.discovery import connect
from cork_shared.protocol import requests
from tests.support.stand_ins.fake_pi import wait_until


def test_simulated_rig_calibrates_and_captures_both_heads(tmp_path, pieces):
    for side, head in zip("ab", pieces[0], strict=True):
        Image.fromarray(head).save(tmp_path / f"one_{side}.bmp")
    run = ["run", "--state", tmp_path / "state", "--simulate", tmp_path, "--listen", "0"]
    command = [sys.executable, "-m", "cork_device", *run, "--panel-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            link = json.loads(process.stdout.readline())["link"]
            calibrate = [sys.executable, "-m", "cork_host", "calibrate", "--port", link]
            subprocess.run(calibrate, input=b"\ny\n\n\n24,2\n", capture_output=True, check=True)
            with connect(link) as rig:
                rig.execute(requests.Teach("Flor"))
                rig.execute(requests.Trigger(wait=False))
                wait_until(lambda: rig.execute(requests.GetStatus()).prompt == "turn")
                rig.execute(requests.Trigger(wait=False))
                (piece,) = wait_until(lambda: rig.execute(requests.GetStatus()).recent)
        finally:
            process.terminate()
    assert piece.status == "taught" and abs(piece.diameter_um - 24_200) < 100
