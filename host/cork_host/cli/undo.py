"""`cork undo`: undo or redo a workspace's last change."""

from pathlib import Path

import click

from cork_host import journal
from cork_host.cli.output import print_line
from cork_host.product.directory import redo_change, undo_change
from cork_shared.core.errors import CorkError, InputRejectedError


@click.command("undo")
@click.argument(
    "root", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--redo", is_flag=True, help="Do again the change that was undone last.")
def command(root: Path, redo: bool) -> None:
    """Undo the last change to the lots or datasets in DIR, as the workbench's Undo does."""
    journal.recover_interrupted(root)
    if (entry := journal.get_latest_entries(root)[redo]) is None:
        raise CorkError(f"{root}: there is nothing to {'redo' if redo else 'undo'}")
    try:
        label = (redo_change if redo else undo_change)(root, entry.id)
    except InputRejectedError as error:
        raise CorkError(str(error)) from None
    print_line(f"{'Redone' if redo else 'Undone'}: {label}.")
