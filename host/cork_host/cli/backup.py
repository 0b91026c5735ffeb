"""`cork backup`: save what is needed to rebuild the rig."""

from pathlib import Path

import click

from cork_host.cli.connection import RigOpener, format_count, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.sync.backup import create_backup, read_backup, write_backup
from cork_shared.core.errors import CorkError
from cork_shared.protocol.requests import GetStatus
from cork_shared.util.terminal import print_error


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite FILE, whatever it holds.")
@json_option
@rig_options
def command(open_rig: RigOpener, file: Path, replace: bool, as_json: bool) -> None:
    """Save the rig's products, models, calibrations and settings to FILE.

    The log and the samples are saved by 'cork pull'.
    """
    with open_rig() as rig:
        status = rig.execute(GetStatus())
        if file.exists() and not replace:
            _require_backup_of(file, status.rig)
        backup = create_backup(rig, status)
    write_backup(file, backup)
    if unpulled_count := status.storage.unpulled_pieces:
        print_error(
            f"The rig's log has {format_count(unpulled_count, 'piece')} "
            "that only 'cork pull' saves."
        )
    if as_json:
        products = [product.name for product in status.products]
        print_json({"rig": status.rig, "file": str(file), "products": products})
    else:
        print_line(
            f"Saved {format_count(len(status.products), 'product')} of {status.rig} to {file}."
        )


def _require_backup_of(file: Path, rig_name: str) -> None:
    """Raise `CorkError` unless `file` is a backup of the rig `rig_name`.

    A rebuilt rig has a new name, so its empty setup never overwrites the backup that it needs.
    """
    try:
        saved_rig_name = read_backup(file).inventory.rig
    except CorkError:
        raise CorkError(f"{file}: this is no backup; give another name, or --replace") from None
    if saved_rig_name != rig_name:
        raise CorkError(
            f"{file}: this is the backup of {saved_rig_name}, and the rig is {rig_name}; "
            "to load it run 'cork restore', or to save this rig give another name"
        )
