"""`cork shortcut`: create a desktop icon for the workbench."""

import sys
from pathlib import Path

import click
import platformdirs

from cork_host.cli.output import print_line
from cork_host.product.directory import find_workspace_root
from cork_host.util.desktop import create_launcher
from cork_shared.util.files import create_directory
from cork_shared.util.names import escape_path_component

_DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("directory", metavar="DIR", type=_DIRECTORY)
@click.option("--into", type=_DIRECTORY, help="Where the icon goes.  [default: the desktop]")
def command(directory: Path, into: Path | None) -> None:
    """Make a desktop icon that opens the workbench on DIR, without a terminal."""
    root = find_workspace_root(directory)
    create_directory(root)
    targets = [into or platformdirs.user_desktop_path()]
    if sys.platform == "linux" and not into:
        # GNOME shows no desktop icons, so the application menu gets an entry too.
        targets.append(platformdirs.user_data_path() / "applications")
    name = f"Corkgrade - {escape_path_component(root.name)}"
    arguments = [sys.executable, "-m", "cork_host", "workbench", "--desktop", str(root)]
    for target in targets:
        print_line(str(create_launcher(target.absolute(), name, arguments, sys.platform)))
