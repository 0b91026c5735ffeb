"""`cork teach`: have the rig store pieces as samples, as reference corks or as unsorted."""

import sys

import click

from cork_host.cli.connection import RigOpener, format_count, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.cli.status import ROLE_LABELS, format_samples
from cork_host.sync.client import RigClient
from cork_shared.core.errors import RigError
from cork_shared.protocol.requests import Collect, GetStatus, RevertEdit, Teach, UndoRun
from cork_shared.util.terminal import escape_unprintable


@click.command("teach")
@click.argument("grade", required=False)
@click.option("--references", is_flag=True, help="Store the next pieces as the reference corks.")
@click.option("--unsorted", is_flag=True, help="Store them with no grade, for the workbench.")
@click.option("--stop", is_flag=True, help="Go back to grading.")
@click.option("--undo", is_flag=True, help="Undo the last run of pieces taught as one grade.")
@click.option("--take-back", is_flag=True, help="Take back the last undo, with its samples.")
@json_option
@rig_options
def command(
    open_rig: RigOpener,
    grade: str | None,
    references: bool,
    unsorted: bool,
    stop: bool,
    undo: bool,
    take_back: bool,
    as_json: bool,
) -> None:
    """Store the pieces that the rig takes from now on as samples of GRADE.

    Without GRADE, show how many samples each grade has.
    """
    if (grade is not None) + references + unsorted + stop > 1:
        raise click.UsageError("Give only one of a grade, --references, --unsorted and --stop.")
    if undo and take_back:
        raise click.UsageError("Give --undo or --take-back, not both.")
    with open_rig() as rig:
        undone_count = _undo_run(rig, as_json) if undo else 0
        if take_back:
            _revert_undo(rig, as_json)
        if references or unsorted:
            rig.execute(Collect("reference" if references else "unsorted"))
        elif grade is not None or stop:
            rig.execute(Teach(grade))
        status = rig.execute(GetStatus())
    if as_json:
        roles = {"collecting": status.collecting, "collected": status.collected}
        print_json(
            {"teaching": status.teaching, "samples": status.samples, "undone": undone_count} | roles
        )
        return
    if stop:
        print_line("Teaching has stopped.")
    if status.teaching:
        print_line(f"Teaching {status.teaching}: feed sorted pieces, then run 'cork teach --stop'.")
    if status.collecting:
        print_line(
            f"Storing {ROLE_LABELS[status.collecting]}: feed them, then run 'cork teach --stop'."
        )
    print_line(f"Samples of {status.product.name}: {format_samples(status)}")


def _undo_run(rig: RigClient, as_json: bool) -> int:
    """Undo the last teaching run, after confirmation on a terminal, and return its sample count."""
    if (run := rig.execute(GetStatus()).last_run) is None:
        return rig.execute(UndoRun())
    samples = (
        f"{format_count(run.count, 'sample')} of {ROLE_LABELS[run.role] if run.role else run.grade}"
    )
    if sys.stdin.isatty():
        click.confirm(escape_unprintable(f"Remove the last {samples}?"), abort=True, err=True)
    undone_count = rig.execute(UndoRun(run.id, run.count))
    if not as_json:
        print_line(f"Undid {samples}.")
    return undone_count


def _revert_undo(rig: RigClient, as_json: bool) -> None:
    if (undo := rig.execute(GetStatus()).last_undo) is None:
        raise RigError("the rig has no undo to take back; only the last one can be")
    rig.execute(RevertEdit(undo.id))
    if not as_json:
        print_line(f"Took back the undo of {format_count(undo.pieces, 'piece')}.")
