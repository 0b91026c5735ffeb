"""Drives all outputs low. systemd runs it after the rig, as a killed process leaves them set."""

from pathlib import Path

import click

from cork_device.config import load_settings
from cork_device.hardware.gpio import PiPins
from cork_shared.util.terminal import run_click_command


@click.command()
@click.argument("settings_file", type=click.Path(path_type=Path))
def pins_off(settings_file: Path) -> None:
    """Turn off every output that SETTINGS_FILE names."""
    PiPins(load_settings(settings_file)).close()


if __name__ == "__main__":
    run_click_command(pins_off, "pins_off")
