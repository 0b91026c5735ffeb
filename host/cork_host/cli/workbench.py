"""`cork workbench`: serve the workbench to the browser."""

import hashlib
import os
import webbrowser
from collections.abc import Callable
from contextlib import closing, suppress
from ipaddress import IPv4Address
from pathlib import Path

import click
import filelock
import platformdirs

from cork_host.cli.connection import RigOpener, rig_options
from cork_host.cli.output import print_line
from cork_host.product.directory import find_workspace_root
from cork_host.workbench.app import start_server
from cork_host.workbench.context import Workbench
from cork_shared.core.errors import CorkError
from cork_shared.util.files import create_directory, write_atomically
from cork_shared.util.terminal import print_error
from cork_shared.web.app import WebServer

# The browser remembers the language by address, so the same one is tried first each time.
DEFAULT_HTTP_PORT = 8470


@click.command("workbench")
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--http-port",
    type=click.IntRange(0, 65535),
    help=f"The page's port; 0 takes any.  [default: {DEFAULT_HTTP_PORT}, or any if that is taken]",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option(
    "--desktop", is_flag=True, help="As the icon does: reuse an open workbench, and offer Close."
)
@click.option(
    "--phone-address",
    type=IPv4Address,
    metavar="IP",
    help="The only address that 'Use a phone' offers.  [default: each private network's]",
)
@rig_options
def command(
    open_rig: RigOpener,
    directory: Path,
    http_port: int | None,
    no_browser: bool,
    desktop: bool,
    phone_address: IPv4Address | None,
) -> None:
    """Open DIR in the browser, to sort samples, train, and judge lots.

    DIR is the folder that 'cork pull' fills, or a new one. Only this computer can reach the page.
    """
    if phone_address and phone_address.is_unspecified:
        raise CorkError("--phone-address: 0.0.0.0 is every network; give the address of one")
    root, address = find_workspace_root(directory), str(phone_address) if phone_address else None
    workbench = Workbench(root, open_rig, can_quit=desktop, phone_address=address)
    (_run_single_instance if desktop else run_workbench)(workbench, http_port, not no_browser)


def _run_single_instance(workbench: Workbench, port: int | None, open_browser: bool) -> None:
    """Like `run_workbench`, but only show the page if the workspace is being served already."""
    digest = hashlib.sha256(os.fsencode(workbench.root)).hexdigest()[:16]
    url_path = platformdirs.user_state_path("corkgrade", False, ensure_exists=True) / digest
    # A second click waits here until the first has written its address.
    startup_lock = filelock.FileLock(url_path.with_suffix(".startup"))

    def publish_url(url: str) -> None:
        write_atomically(url_path, url.encode())
        startup_lock.release()

    with startup_lock:
        try:
            instance_lock = filelock.FileLock(url_path.with_suffix(".lock")).acquire(blocking=False)
        except filelock.Timeout:
            _show_page(url_path.read_text(encoding="ascii"), open_browser)
            return
        with instance_lock:
            run_workbench(workbench, port, open_browser, publish_url)


def run_demo(directory: Path, port: int | None, open_browser: bool) -> None:
    """Serve the workbench in the new `directory`, with synthetic trays and a simulated rig."""
    from cork_host.sync.discovery import connect, run_simulated_rig
    from cork_host.workbench.demo_routes import write_demo_photos

    print_error("making photos of synthetic cork, and starting a simulated rig")
    trays, singles = write_demo_photos(directory / "photos")
    with run_simulated_rig(directory / "rig", singles) as rig:
        run_workbench(
            Workbench(directory / "workshop", lambda: connect(rig.link), trays), port, open_browser
        )


def run_workbench(
    workbench: Workbench,
    port: int | None,
    open_browser: bool,
    on_started: Callable[[str], None] = lambda _url: None,
) -> None:
    """Serve `workbench` on `port` until Ctrl+C, or until its page closes it."""
    create_directory(workbench.root)
    with closing(_start_server(workbench, port)) as server, suppress(KeyboardInterrupt):
        on_started(server.url)
        _show_page(server.url, open_browser)
        print_error("the workbench is open at that address; press Ctrl+C here to close it")
        # On Windows, Ctrl+C does not interrupt a wait without a timeout.
        while not workbench.quit_requested.wait(0.5):
            pass


def _show_page(url: str, open_browser: bool) -> None:
    print_line(url)
    if open_browser:
        webbrowser.open(url)


def _start_server(workbench: Workbench, port: int | None) -> WebServer:
    if port is None:
        with suppress(OSError):
            return start_server(workbench, DEFAULT_HTTP_PORT)
    try:
        return start_server(workbench, port or 0)
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise CorkError(f"cannot use port {port} ({cause}); give another --http-port") from None
