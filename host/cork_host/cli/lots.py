"""`cork lots`: list the lots of pull folders."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from cork_host.cli.output import json_option, print_json, print_line, print_table
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.lots.rendering import list_lots
from cork_host.lots.repository import AmbiguousLotError, open_repository
from cork_shared.core.errors import CorkError
from cork_shared.util.names import normalize_name
from cork_shared.util.terminal import print_error

directories_argument = click.argument(
    "folders",
    metavar="DIR...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)


@click.command("lots")
@directories_argument
@json_option
def command(folders: tuple[Path, ...], as_json: bool) -> None:
    """List the lots in the folders that 'cork pull' or 'cork grade --into' filled, oldest first."""
    with open_terminal_progress() as progress:
        lots = list(list_lots(folders, progress))
    if as_json:
        for lot in lots:
            print_json(lot)
    elif lots:
        heading = ["Lot", "Date", "Rig", "Pieces", "Supplier or customer", "Verdict"]
        name_counts = Counter(normalize_name(lot["lot"]) for lot in lots)
        rows = (
            row
            for lot in lots
            for row in _iter_table_rows(lot, name_counts[normalize_name(lot["lot"])] > 1)
        )
        print_table([heading, *rows])
    else:
        print_line("There are no lots here yet.")


def choose_lot(roots: Sequence[Path], lot_key: str) -> str:
    """Return `lot_key`, or on a terminal the id that the user picks if the name is ambiguous."""
    if not _is_interactive():
        return lot_key
    try:
        with open_repository(roots) as catalogue:
            if catalogue.find_by_name(lot_key):
                catalogue.find_lot(lot_key)
    except AmbiguousLotError as error:
        return ask_for_lot(error)
    return lot_key


def ask_for_lot(error: AmbiguousLotError) -> str:
    """Return the id of the candidate that the user picks. Without a terminal, raise."""
    if not _is_interactive():
        raise CorkError(f"--lot: {error}") from None
    print_error(f"Several lots are called '{error.lot_name}':")
    for number, (lot_id, description) in enumerate(error.candidates.items(), 1):
        print_error(f"  {number}. {description}, id {lot_id}")
    choice = click.prompt("Which one", type=click.IntRange(1, len(error.candidates)), err=True)
    return list(error.candidates)[int(choice) - 1]


def _is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _iter_table_rows(lot: dict[str, Any], with_id: bool) -> Iterator[list[str]]:
    name = (
        lot["lot"]
        + (f" (id {lot['lot_id']})" if with_id else "")
        + (" (open)" if lot["open"] else "")
    )
    counts = [lot["date"] or "", ", ".join(lot["rigs"]), f"{lot['pieces']:,}"]
    yield [name, *counts, lot["party"] or "", lot["verdict"] or ""]
    for part in lot["parts"] if len(lot["parts"]) > 1 else ():
        counts = [part["date"] or "", part["rig"] or "", f"{part['pieces']:,}"]
        yield [f"  part {part['part']}", *counts, "", ""]
