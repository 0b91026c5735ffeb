"""`cork lot`: start or end a lot."""

from typing import get_args

import click

from cork_host.cli.connection import RigOpener, format_count, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.cli.status import ORIGIN_LABELS, ROLE_LABELS, format_counts
from cork_shared.events.schema import Origin
from cork_shared.protocol.requests import EndLot, GetStatus, LotMode, StartLot
from cork_shared.util.terminal import print_error
from cork_shared.util.typed_json import to_builtins


@click.group("lot")
def command() -> None:
    """A lot gathers pieces for one report. It stays open when the rig is switched off."""


@command.command()
@click.argument("name")
@click.option(
    "--origin",
    type=click.Choice(get_args(Origin)),
    help="Whether the lot is as it was received, or was sorted by the rig. Without it, the "
    "report's range covers both, and is wider.",
)
@click.option("--new", "is_new", is_flag=True, help="Begin another lot, even under a name in use.")
@click.option(
    "--continue",
    "is_continued",
    is_flag=True,
    help="Add to the rig's latest lot of this name, however long ago it ended.",
)
@json_option
@rig_options
def start(
    open_rig: RigOpener,
    name: str,
    origin: Origin | None,
    is_new: bool,
    is_continued: bool,
    as_json: bool,
) -> None:
    """Start lot NAME.

    It continues this rig's lot of the same name and product, if that ended within 7 days.
    """
    if is_new and is_continued:
        raise click.UsageError("Give --new or --continue, not both.")
    mode: LotMode = "new" if is_new else "continue" if is_continued else "auto"
    with open_rig() as rig:
        before = rig.execute(GetStatus())
        earlier = rig.execute(StartLot(name, origin, mode))
        status = rig.execute(GetStatus())
    lot_id = status.lot and status.lot.lot_id
    if earlier and earlier.id == lot_id:
        print_error(
            f"This name was used before, for {format_count(earlier.piece_count, 'piece')}, "
            "and they "
            "will share one report. If this is another lot, run 'cork lot end' and start it with "
            "--new."
        )
    elif earlier and not is_new:
        print_error(
            f"This is a new lot, although an earlier one of "
            f"{format_count(earlier.piece_count, 'piece')}"
            " has its name. To add to that one, run 'cork lot end' and start it with --continue."
        )
    if teaching := before.teaching or (before.collecting and ROLE_LABELS[before.collecting]):
        print_error(f"The rig has stopped teaching {teaching}, so that it grades this lot.")
    name, origin = (status.lot.name, status.lot.origin) if status.lot else (name, None)
    if as_json:
        print_json(
            {"lot": name, "lot_id": lot_id, "product": status.product.name, "origin": origin}
        )
    else:
        print_line(f"Lot {name} is open, for product {status.product.name}{ORIGIN_LABELS[origin]}.")


@command.command()
@json_option
@rig_options
def end(open_rig: RigOpener, as_json: bool) -> None:
    """End the open lot."""
    with open_rig() as rig:
        status = rig.execute(GetStatus())
        rig.execute(EndLot(status.lot.id if status.lot else None))
    name = status.lot and status.lot.name
    if as_json:
        print_json(
            {
                "lot": name,
                "lot_id": status.lot and status.lot.lot_id,
                "counts": to_builtins(status.counts),
            }
        )
    else:
        print_line(f"Lot {name} ended with {format_counts(status.counts)}.")
