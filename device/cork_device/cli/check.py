"""`cork-rig check`: tests each part of the rig, reports what to fix, and times each step."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cork_device.config import load_settings
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.util.terminal import escape_unprintable, print_error

if TYPE_CHECKING:
    from cork_device.self_test import HardwareCheck, StepTimer

INSTALLED_SETTINGS = Path("/etc/corkgrade/rig.toml")
INSTALLED_STATE = Path("/var/lib/corkgrade")


@click.command("check")
@click.option(
    "--settings",
    "settings_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"The rig's settings; by default {INSTALLED_SETTINGS}, if it exists.",
)
@click.option(
    "--state",
    type=click.Path(path_type=Path),
    default=INSTALLED_STATE,
    show_default=True,
    help="The folder that holds the rig's products, models and log.",
)
@click.option("--software", is_flag=True, help="Touch no hardware; the rig may be running.")
@click.option("--wiring", is_flag=True, help="Also fire each output, and wait for each button.")
def command(settings_file: Path | None, state: Path, software: bool, wiring: bool) -> int:
    """Test each part, say what to fix, and time each step of a piece on this machine.

    Stop the rig first: sudo systemctl stop corkgrade
    """
    if settings_file is None and INSTALLED_SETTINGS.exists():
        settings_file = INSTALLED_SETTINGS
    settings = load_settings(settings_file)
    _print_line(f"ok   settings: {settings_file or 'the defaults'}")

    from cork_device import self_test
    from cork_device.self_test import StepTimer

    print_error("Loading the kernels. The first time, they take a minute or more to compile.")
    passed = [
        _run_and_report("kernels", self_test.check_kernels),
        _run_and_report("TFLite", self_test.check_interpreter),
    ]
    has_storage = not software and _run_and_report(
        "storage", lambda: self_test.check_storage(state, settings)
    )
    if not software:
        passed += [has_storage, _run_and_report("link", lambda: self_test.check_link(settings))]
        with ExitStack() as exit_stack:
            passed.append(_check_hardware(self_test.HardwareCheck(settings, exit_stack), wiring))
    passed.append(_time_steps(StepTimer(settings.camera.pixels, state if has_storage else None)))
    return 0 if all(passed) else InputRejectedError.exit_status


def _check_hardware(hardware: "HardwareCheck", check_wiring: bool) -> bool:
    has_pins, has_camera = (
        _run_and_report("pins", hardware.open_pins),
        _run_and_report("camera", hardware.open_cameras),
    )
    passed = [has_pins, has_camera]
    # A tray stand's lamps are not switched by the rig.
    if has_pins and has_camera and hardware.wiring.light is not None:
        passed.append(_run_and_report("light", hardware.check_light))
    if has_pins and check_wiring:
        passed.append(_check_wiring(hardware))
    passed.append(has_camera and _run_and_report("capture", hardware.check_capture, "time"))
    return all(passed)


def _time_steps(timer: "StepTimer") -> bool:
    steps = {
        "flat field of a frame": timer.time_flat_field,
        "measuring a head": timer.time_head,
        "grading a piece": timer.time_piece,
        "synced log write": timer.time_log_write,
    }
    passed = [_run_and_report(name, step, "time") for name, step in steps.items()]
    return all(passed)


def _check_wiring(hardware: "HardwareCheck") -> bool:
    for name, pin in hardware.wiring.get_outputs().items():
        _print_line(f"     now on: {name} (GPIO {pin})")
        hardware.pulse_output(name)
    passed = []
    for name, pin in hardware.wiring.get_inputs().items():
        _print_line(f"     press: {name} (GPIO {pin})")
        passed.append(_run_and_report(name, partial(hardware.check_button, name)))
    return all(passed)


def _run_and_report(part: str, test: Callable[[], str], mark: str = "ok") -> bool:
    """Run `test`, print its result after `mark` or its error after FIX, and return if it passed."""
    try:
        _print_line(f"{mark:4} {part}: {test()}")
    except CorkError as error:
        _print_line(f"FIX  {part}: {error}")
        return False
    return True


def _print_line(line: str) -> None:
    click.echo(escape_unprintable(line))
