"""The entry point of `cork-rig`. Only this package of the rig prints."""

from cork_shared.util.program import start_program


def main() -> None:
    start_program("cork-rig", _run_command)


def _run_command() -> None:
    from cork_device.cli.commands import cork_rig
    from cork_shared.util.terminal import run_click_command

    run_click_command(cork_rig, "cork-rig")
