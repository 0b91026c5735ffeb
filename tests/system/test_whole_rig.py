"""Real `cork-rig` and `cork` processes, over the real picamera2 and rpi-lgpio."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from cork_device.config import Settings
from cork_host.sync.discovery import connect
from cork_shared.protocol.requests import Flash, GetStatus
from tests.support.bench_scenes import EMPTY_SCENE, PAPER_SCENE
from tests.support.rigs import run_cork_on_port, run_rig
from tests.support.stand_ins.fake_pi import wait_until

PINS = Settings().pins.get_outputs()
RIG_COMMAND = [sys.executable, "-m", "cork_device"]
LONG_TIMEOUTS = "camera.timeout_s = 10\ntrigger.turn_timeout_s = 600\n"


@contextmanager
def start_rig_process(directory):
    (directory / "rig.toml").write_text(LONG_TIMEOUTS)
    options = ["--state", directory / "state", "--settings", directory / "rig.toml"]
    options += ["--listen", "0", "--panel-port", "0"]
    with subprocess.Popen([*RIG_COMMAND, "run", *options], stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())["link"]
        finally:
            process.terminate()


@contextmanager
def start_calibration(link):
    command = [sys.executable, "-m", "cork_host", "calibrate", "--json", "--port", link]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:

        def send_input(text_input):
            print(text_input, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield process, send_input


def test_rig_calibrates_grades_and_exits_on_camera_failure(fake_pi, tmp_path, bench_inputs, pieces):
    with start_rig_process(tmp_path) as (process, link):
        with connect(link) as rig:
            wait_until(lambda: "not calibrated" in str(rig.execute(GetStatus()).fault), 300)
        wait_until(lambda: fake_pi.get_high_pins() == {PINS["light"], PINS["fault"]})

        with start_calibration(link) as (calibration, send_input):
            head = pieces[0][0]
            for scene, text_input, done in [
                (head, "", True),
                (head, "", False),
                (PAPER_SCENE, "", True),
                (PAPER_SCENE, "", True),
                (head, "twenty\n2.4\n42", False),
                (head, "24,05 mm", True),
            ]:
                fake_pi.set_scene(scene)
                assert send_input(text_input)["done"] == done
        assert calibration.returncode == 0
        assert run_cork_on_port("flash", bench_inputs / "model.cork", port=link).exit_status == 0

        with connect(link) as rig:
            for count, piece in enumerate(pieces[1:4], 1):
                for head, lamp in zip(piece, ["ready", "turn"], strict=True):
                    wait_until(lambda lamp=lamp: PINS[lamp] in fake_pi.get_high_pins())
                    fake_pi.set_scene(head)
                    fake_pi.press()
                wait_until(lambda count=count: len(rig.execute(GetStatus()).recent) == count)
            logged = rig.execute(GetStatus()).recent[::-1]
        assert [piece.diameter_um for piece in logged] == pytest.approx([24_050] * 3, abs=100)
        expected = [PINS[f"bin {piece.bin}" if piece.bin else "unsure"] for piece in logged]
        results = {pin for name, pin in PINS.items() if name.startswith(("bin", "unsure"))}
        wait_until(
            lambda: (
                [pin for _, pin, level in fake_pi.read_edges() if level and pin in results]
                == expected
            )
        )
        assert any(piece.bin for piece in logged), [str(piece.reason) for piece in logged]

        fake_pi.update_state(stalled=True)
        assert process.wait(60) == 3
    assert fake_pi.get_high_pins() == set()


def test_rig_without_camera_accepts_flash(fake_pi, tmp_path, bench_inputs):
    fake_pi.update_state(cameras=[])
    with start_rig_process(tmp_path) as (process, link):
        assert run_cork_on_port("flash", bench_inputs / "model.cork", port=link).exit_status == 0
        assert "ribbon cable" in run_cork_on_port("status", port=link).stdout
        wait_until(lambda: fake_pi.get_high_pins() == {PINS["fault"]})
        with start_calibration(link) as (calibration, send_input):
            assert "ribbon cable" in send_input("")["advice"]
        assert calibration.returncode == 2
    assert process.returncode == 0
    assert fake_pi.get_high_pins() == set()


def run_check(directory, settings):
    (directory / "rig.toml").write_text(LONG_TIMEOUTS + settings)
    options = ["--state", directory, "--settings", directory / "rig.toml"]
    process = subprocess.run([*RIG_COMMAND, "check", *options], capture_output=True, text=True)
    report = {"ok": {}, "FIX": {}, "time": {}}
    for mark, part, text in re.findall(r"(\w+) +(.*?): (.*)", process.stdout):
        report[mark][part] = text
    return process.returncode, report


def test_check_passes_working_rig_and_names_faulty_parts(fake_pi, tmp_path, bench_inputs):
    with run_rig(tmp_path, bench_inputs / "photos") as rig:
        model_id = rig.execute(Flash((bench_inputs / "model.cork").read_bytes())).model.model_id
    fake_pi.set_scene(EMPTY_SCENE)
    ends = os.openpty()
    status, report = run_check(tmp_path, f'[link]\nport = "{os.ttyname(ends[1])}"')
    assert (status, report["FIX"]) == (0, {})
    assert {"capture", "measuring a head", "synced log write"} < report["time"].keys()
    assert all(float(text.split(" ms")[0]) >= 0 for text in report["time"].values())
    assert model_id in report["time"]["grading a piece"]
    for end in ends:
        os.close(end)
    status, report = run_check(tmp_path, "[pins]\nlight = 9")
    assert (status, list(report["FIX"])) == (1, ["link", "light"])
    assert fake_pi.get_high_pins() == set()


def test_pins_off_clears_outputs_left_high(fake_pi, tmp_path):
    fake_pi.drive_pin(PINS["bin 2"], 1)
    (tmp_path / "rig.toml").touch()
    command = [sys.executable, "-m", "cork_device.hardware.pins_off", tmp_path / "rig.toml"]
    subprocess.run(command, check=True)
    assert fake_pi.get_high_pins() == set()
