"""Pulse timing and debouncing on a fake clock, and the GPIO process on the real rpi-lgpio."""

import subprocess
import sys
import time
from itertools import groupby

import pytest

from cork_device.config import Settings
from cork_device.hardware.gpio import PiPins
from cork_device.hardware.gpio_process import Debouncer, OutputScheduler
from cork_device.hardware.interfaces import NS_PER_MS, HardwareError
from tests.support.stand_ins.fake_pi import wait_until

OUTPUTS = Settings().pins.get_outputs()


def count_presses(samples):
    """Return the number of presses in `samples`: one character per millisecond, # for down."""
    button = Debouncer(debounce_ms=4)
    return sum(
        button.detect_press(sample == "#", time_ms * NS_PER_MS)
        for time_ms, sample in enumerate(samples)
    )


@pytest.mark.parametrize(
    ("samples", "expected_count"),
    [
        ("......#.#.##.########.#.#..#......", 1),
        ("......######......######......", 2),
        ("......###......#......", 0),
        ("####################", 0),
        ("########......########", 1),
    ],
)
def test_debouncer_ignores_bounce_spikes_and_stuck_button(samples, expected_count):
    assert count_presses(samples) == expected_count


def test_scheduler_queued_pulses_keep_length_order_and_gap():
    outputs = OutputScheduler()
    for name in "bin 1", "bin 1", "unsure":
        outputs.pulse(name, 100, 20)
    outputs.pulse("buzzer", 30, 20)
    levels = [sorted(outputs.get_active_outputs(time_ms * NS_PER_MS)) for time_ms in range(400)]
    assert [(high, len(list(run))) for high, run in groupby(levels)] == [
        (["bin 1", "buzzer"], 30),
        (["bin 1"], 70),
        ([], 20),
        (["bin 1"], 100),
        ([], 20),
        (["unsure"], 100),
        ([], 60),
    ]


def test_scheduler_clear_discards_lamps_and_pulses():
    outputs = OutputScheduler()
    outputs.show("fault", "blink")
    assert [outputs.get_active_outputs(time_ms * NS_PER_MS) for time_ms in (100, 600, 1100)] == [
        set(),
        {"fault"},
        set(),
    ]
    outputs.pulse("bin 1", 100, 20)
    outputs.clear()
    assert outputs.get_active_outputs(1600 * NS_PER_MS) == set()


def test_pins_start_low_follow_commands_and_end_low(fake_pi):
    for pin in OUTPUTS.values():
        fake_pi.drive_pin(pin, 1)
    pins = PiPins(Settings())
    assert fake_pi.get_high_pins() == set()
    lit_ns = pins.set_light(True)
    assert fake_pi.get_high_pins(lit_ns) == {OUTPUTS["light"]}
    pins.queue_pulse("bin 3", 60_000, 10)
    pins.queue_pulse("not wired", 10, 10)
    wait_until(lambda: OUTPUTS["bin 3"] in fake_pi.get_high_pins())
    pins.close()
    assert fake_pi.get_high_pins() == set()


def test_pins_end_pulses_and_buffer_presses_without_polling(fake_pi):
    pins = PiPins(Settings())
    queued_ns = time.monotonic_ns()
    pins.queue_pulse("bin 1", 40, 10)
    wait_until(lambda: len(fake_pi.read_edges(OUTPUTS["bin 1"])) == 3)
    fake_pi.press(5)
    fake_pi.press(6)
    assert [name for name, _ in pins.read_presses()] == ["trigger", "start_again"]
    pins.close()
    _, _, (falling_edge_ns, _, _), _ = fake_pi.read_edges(OUTPUTS["bin 1"])
    assert falling_edge_ns - queued_ns >= 40 * NS_PER_MS


def test_pins_go_low_when_rig_is_killed(fake_pi):
    script = """
from cork_device.hardware.gpio import PiPins
from cork_device.config import Settings
pins = PiPins(Settings())
pins.queue_pulse("bin 2", 600_000, 10)
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as process:
        wait_until(fake_pi.get_high_pins)
        process.kill()
    wait_until(lambda: not fake_pi.get_high_pins())


def test_pins_busy_gpio_raises(fake_pi):
    fake_pi.update_state(busy=[OUTPUTS["fault"]])
    with pytest.raises(HardwareError, match=r"GPIO busy.*stop any other program"):
        PiPins(Settings())
    assert fake_pi.get_high_pins() == set()
