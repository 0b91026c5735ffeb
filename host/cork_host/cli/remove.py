"""`cork remove`: take a lot, or some of its pieces, out of the counts."""

from pathlib import Path

import click

from cork_host.cli.lots import choose_lot
from cork_host.cli.output import print_line
from cork_host.lots import edits
from cork_host.lots.report import LotReport, build_report
from cork_host.lots.repository import open_repository
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.util.names import normalize_name


@click.command("remove")
@click.argument(
    "root", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--lot", "lot_key", metavar="NAME", required=True, help="The lot, by name or id.")
@click.option("--part", metavar="N", type=int, help="Only this part, as 'cork lots' numbers them.")
@click.option("--tray", metavar="NAME", help="Only this tray, by name or id.")
@click.option("--piece", metavar="NAME", help="Only this piece, as the report's CSV names it.")
def command(
    root: Path, lot_key: str, part: int | None, tray: str | None, piece: str | None
) -> None:
    """Take a lot, a part, a tray or a piece out of the counts. 'cork undo DIR' puts it back.

    No photo and no sample is deleted.
    """
    if tray is not None and piece is not None:
        raise click.UsageError("Give --tray or --piece, not both.")
    try:
        label = _remove_selection(root, choose_lot([root], lot_key), part, tray, piece)
    except InputRejectedError as error:
        raise CorkError(str(error)) from None
    print_line(f"{label}. 'cork undo {root}' takes this back.")


def _remove_selection(
    root: Path, lot_key: str, part: int | None, tray: str | None, piece: str | None
) -> str:
    with open_repository([root]) as catalogue:
        lot = catalogue.find_lot(lot_key)
        if part is not None and not 0 < part <= len(lot.parts):
            raise CorkError(f"--part: the lot has no part {part}; 'cork lots' lists its parts")
        part_id = lot.parts[part - 1].id if part else None
        report, event_id = build_report(catalogue, lot), None
        if tray is not None:
            trays = (t for t in report.list_trays() if part_id in (None, t["part"]))
            event_id = _find_event_id("tray", tray, {t["id"]: t["name"] for t in trays})
        elif piece is not None:
            event_id = _find_event_id("piece", piece, _get_piece_names(report, part_id))
    if event_id:
        return str(edits.remove_pieces(root, str(lot.id), [event_id]))
    return str(edits.remove_lot(root, str(lot.id), part_id))


def _get_piece_names(report: LotReport, part_id: str | None) -> dict[str, str | None]:
    piece_ids = [piece.id for piece in report.pieces.counted if part_id in (None, piece.lot)]
    events = filter(None, map(report.catalogue.store.get_event, piece_ids))
    return {event.id: event.body.get("name") for event in events}


def _find_event_id(noun: str, key: str, names: dict[str, str | None]) -> str:
    """Return the one id among `names` that is `key`, or that has the name `key`."""
    ids = [
        id_
        for id_, name in names.items()
        if normalize_name(key) in (id_, name and normalize_name(name))
    ]
    if len(ids) > 1:
        raise CorkError(f"--{noun}: several are called '{key}'; give one id of {', '.join(ids)}")
    if not ids:
        examples = ", ".join(name or id_ for id_, name in list(names.items())[-5:])
        hint = f"the last are {examples}" if examples else f"it has no {noun}s on record"
        raise CorkError(f"--{noun}: the lot has no {noun} '{key}'; {hint}")
    return ids[0]
