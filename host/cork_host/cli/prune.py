"""`cork prune`: show the disk use of the lots' photos, and delete those of old lots."""

from pathlib import Path

import click

from cork_host.cli.lots import choose_lot
from cork_host.cli.output import print_line
from cork_host.lots.evidence import measure_photo_bytes, prune_photos
from cork_host.lots.repository import open_repository


@click.command("prune")
@click.argument(
    "root", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--lot", "lot_key", metavar="NAME", help="Delete this lot's photos.")
@click.option(
    "--older-than",
    "min_age_days",
    metavar="DAYS",
    type=click.IntRange(min=1),
    help="Delete the photos of every lot that ended this long ago.",
)
def command(root: Path, lot_key: str | None, min_age_days: int | None) -> None:
    """Delete lots' photos for good, or without an option show how much disk they use.

    Grades, maps, thumbnails and tracing stay. Such a lot cannot be graded again.
    """
    if lot_key or min_age_days:
        freed_bytes = prune_photos(root, lot_key and choose_lot([root], lot_key), min_age_days)
        print_line(f"Freed {freed_bytes / 1e6:,.1f} MB.")
        return
    with open_repository([root]) as repository:
        for lot in repository.lots.values():
            print_line(f"{lot.name}: {measure_photo_bytes(root, repository, lot) / 1e6:,.1f} MB")
