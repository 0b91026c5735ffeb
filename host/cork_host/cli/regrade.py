"""`cork regrade`: grade a lot's stored photos with another model."""

from pathlib import Path

import click

from cork_host.cli import options
from cork_host.cli.lots import choose_lot
from cork_host.cli.output import print_line
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.grading.regrade import regrade_lot
from cork_host.training.model_file import open_grader


@click.command("regrade")
@click.argument("model", type=options.EXISTING_FILE)
@click.argument(
    "root", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--lot", "lot_key", metavar="NAME", required=True, help="The lot, by name or id.")
def command(model: Path, root: Path, lot_key: str) -> None:
    """Grade a lot's stored photos with MODEL, as a new version. The old version stays as it is."""
    lot_id, grader = choose_lot([root], lot_key), open_grader(model)
    with open_terminal_progress() as progress:
        stored = regrade_lot(root, lot_id, grader, progress)
    print_line(f"Pieces in the new lot {stored.lot_name}: {stored.added_count}.")
