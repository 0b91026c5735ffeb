"""The subcommands of `cork-rig`."""

import gc
import json
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cork_device.cli import check
from cork_shared.core.errors import CorkError, RigError
from cork_shared.util import terminal
from cork_shared.util.runtime import MallocOption, set_malloc_options

if TYPE_CHECKING:
    from cork_device.acquisition.source import CaptureSource
    from cork_device.config import Settings
    from cork_device.runtime.rig import Rig


def tune_process() -> None:
    """Configure the interpreter and malloc for low latency and memory.

    Call it before Numba loads.
    """
    # Numba loads SciPy's linear algebra wherever it is installed, and no kernel needs it.
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    # After each kernel the grading thread may wait this long for the panel or the link to yield.
    sys.setswitchinterval(0.0001)
    set_malloc_options(
        {
            # By default glibc keeps freed frames in a separate heap for each thread.
            MallocOption.ARENA_MAX: 1,
            # Above the largest frame, so that each new one does not fault in fresh pages.
            MallocOption.MMAP_THRESHOLD: 6 << 20,
            MallocOption.TRIM_THRESHOLD: 16 << 20,
        }
    )


state_option = click.option(
    "--state",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder that holds the rig's products, models and log.",
)


@click.group(cls=terminal.VerboseGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="corkgrade")
def cork_rig() -> None:
    """The rig that grades natural cork."""


@cork_rig.command()
@state_option
@click.option("--port", metavar="DEVICE", help="The serial port to the laptop.")
@click.option(
    "--listen",
    type=click.IntRange(0, 65_535),
    metavar="N",
    help="Serve the link on this loopback TCP port; 0 takes any.",
)
@click.option(
    "--replay",
    type=click.Path(exists=True, file_okay=False),
    help="Without a Pi: take pieces from these photos, in place of camera and pins.",
)
@click.option(
    "--simulate",
    type=click.Path(exists=True, file_okay=False),
    help="Without a Pi: show these photos to a simulated camera and pins, "
    "to practise calibration and turning over.",
)
@click.option(
    "--panel-port",
    type=click.IntRange(0, 65_535),
    metavar="N",
    help="Serve the operator's panel on this port; 0 takes any.",
)
@click.option(
    "--settings",
    "--config",
    "settings_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The rig's rig.toml.",
)
def run(
    state: Path,
    port: str | None,
    listen: int | None,
    replay: str | None,
    simulate: str | None,
    panel_port: int | None,
    settings_file: Path | None,
) -> None:
    """Run the rig. Once it answers, it prints one JSON line with its addresses."""
    if replay and simulate:
        raise click.UsageError("Give --replay or --simulate, not both.")
    tune_process()
    from cork_device.config import load_settings
    from cork_device.hardware.watchdog import Watchdog
    from cork_device.runtime.rig import Rig
    from cork_device.server import start_panel
    from cork_device.server.serial_link import (
        LinkServer,
        RequestDispatcher,
        serve_loopback,
        serve_port,
    )
    from cork_shared.protocol.connections import open_connection

    settings = load_settings(settings_file)
    try:
        # --port must exist. The port of rig.toml may appear later, and grading does not wait.
        connection = open_connection(port, settings.link.baud) if port else None
    except RigError as error:
        raise CorkError(str(error)) from None
    source = _open_source(settings, replay, simulate)
    try:
        rig = Rig(state, source, settings.storage.max_mb * 1_000_000, settings=settings)
        dispatcher = RequestDispatcher(rig)
        server = LinkServer(dispatcher.handle_hello, dispatcher.handle_message)
        if link := port or settings.link.port:
            serve_port(server, link, settings.link.baud, connection, terminal.print_error)
        if listen is not None:
            link = serve_loopback(server, listen)
        if panel_port is None and not replay:
            panel_port = settings.panel.port
        panel_url = None
        if panel_port is not None:
            panel_url = start_panel(rig, settings, panel_port, terminal.print_error)
    except BaseException:
        source.close()
        raise

    for signal_number in signal.SIGTERM, signal.SIGINT:
        signal.signal(signal_number, lambda *_: rig.stop())
    click.echo(json.dumps({"ready": True, "link": link, "panel": panel_url}))
    if link is None and panel_url is None:
        terminal.print_error("cork-rig: nothing can reach this rig; give --listen or --panel-port")
    threading.Thread(target=_finish_startup, args=(rig,), daemon=True).start()
    watchdog = Watchdog()
    watchdog.notify_ready()
    rig.run(watchdog.send_heartbeat)
    watchdog.notify_stopping()


def _open_source(settings: "Settings", replay: str | None, simulate: str | None) -> "CaptureSource":
    if replay:
        from cork_device.acquisition.replay_source import ReplaySource

        return ReplaySource(replay)
    if simulate:
        from cork_device.simulation.practice import PracticeSource

        return PracticeSource(settings, simulate)
    from cork_device.acquisition.camera_source import open_camera_source

    return open_camera_source(settings)


def _finish_startup(rig: "Rig") -> None:
    with suppress(RigError):
        snapshot = rig.wait_until_started()
        # A collection that traversed Numba's objects would delay a piece.
        gc.freeze()
        if snapshot.fault and not snapshot.replay:
            terminal.print_error(f"cork-rig: not ready: {snapshot.fault}")


@cork_rig.command()
@state_option
@click.argument("stick", type=click.Path(exists=True, file_okay=False, path_type=Path))
def export(state: Path, stick: Path) -> None:
    """Copy the log and samples to a USB stick, for 'cork pull --from'. The rig may be running."""
    from cork_device.alerts import Alerts
    from cork_device.storage.blob_store import BlobStore
    from cork_device.storage.database import get_log_path
    from cork_device.storage.export import export_log

    inventory = BlobStore(state, Alerts(state)).load()
    if inventory is None:
        raise CorkError(f"{state}: no rig has run on this folder; check --state")
    click.echo(
        terminal.escape_unprintable(str(export_log(get_log_path(state), inventory.rig, stick)))
    )


cork_rig.add_command(check.command)
