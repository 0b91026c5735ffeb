"""`cork restore`: rebuild a rig from a backup."""

import json
from pathlib import Path

import click

from cork_host.cli.connection import RigOpener, format_count, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.sync.backup import read_backup, restore_backup
from cork_shared.core.errors import RigError
from cork_shared.protocol.requests import GetSettings, GetStatus


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--another-rig",
    is_flag=True,
    help="This is not the rig that was backed up: leave out the calibrations and the name.",
)
@click.option("--replace", is_flag=True, help="Go on even if the rig has products of its own.")
@json_option
@rig_options
def command(
    open_rig: RigOpener, file: Path, another_rig: bool, replace: bool, as_json: bool
) -> None:
    """Give the rig the products, models and calibrations in FILE, all or nothing."""
    backup = read_backup(file)
    with open_rig() as rig:
        status = rig.execute(GetStatus())
        if another_rig:
            backup = backup.for_another_rig(status.rig)
        restored = [product.to_restored() for product in backup.inventory.products]
        own = [
            product.name
            for product in status.products
            if product.to_restored() not in restored
            and (product.list_file_keys() or not product.follows_model)
        ]
        if own and not replace:
            raise RigError(
                f"restoring would replace the rig's set-up of {', '.join(own)}; "
                "back it up first, then give --replace"
            )
        restore_backup(rig, backup)
        now = rig.execute(GetSettings())
    differing = {key: value for key, value in backup.settings.items() if now.get(key) != value}
    products = [product.name for product in backup.inventory.products]
    if as_json:
        print_json({"rig": backup.inventory.rig, "products": products, "settings": differing})
        return
    print_line(f"Restored {format_count(len(products), 'product')} to {backup.inventory.rig}.")
    if differing:
        print_line("The rig that was backed up had other settings. To match it, set in rig.toml:")
    for key, value in differing.items():
        section, _, name = key.partition(".")
        print_line(
            f"  [{section}] {name} "
            + ("left out or false" if value is None else f"= {json.dumps(value)}")
        )
