"""`cork check`: match the rig's camera to its model, through the reference corks."""

from contextlib import suppress

import click

from cork_host.cli.connection import (
    PieceTimeoutError,
    RigOpener,
    format_count,
    rig_options,
    wait_for_piece,
    wait_option,
)
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.cli.status import build_check_record
from cork_host.sync.client import RigClient
from cork_shared.core.errors import InputRejectedError, RigError
from cork_shared.events.schema import ReferenceCheck
from cork_shared.protocol.requests import CancelCheck, FinishCheck, GetStatus, StartCheck
from cork_shared.util.terminal import print_error


@click.command("check")
@wait_option
@json_option
@rig_options
def command(open_rig: RigOpener, wait_s: int, as_json: bool) -> int:
    """Check the rig with the reference corks, and match its camera to the model.

    Show the corks in any order. If one is lost, show the others and wait. Ctrl+C stops the check,
    and the earlier match stays.
    """
    with open_rig() as rig:
        rig.execute(StartCheck())
        try:
            _capture_references(rig, wait_s)
            outcome = rig.execute(FinishCheck())
        except (KeyboardInterrupt, RigError):
            with suppress(RigError):
                rig.execute(CancelCheck())
            raise
    _print_outcome(outcome, as_json)
    return 0 if outcome.passed else InputRejectedError.exit_status


def _capture_references(rig: RigClient, wait_s: int) -> None:
    """Prompt for each reference cork, until all are captured or the operator stops feeding them."""
    step, press_count = None, 0
    while (status := rig.execute(GetStatus())).references and not status.fault:
        captured_count, reference_count = status.references.shown, status.references.count
        # A simulated rig has no operator who could replace a rejected cork.
        if captured_count is None or (
            press_count == reference_count and (status.replay or status.practice)
        ):
            return
        print_error(f"Show reference cork {captured_count + 1} of {reference_count}.")
        try:
            step, press_count = wait_for_piece(rig, step, wait_s), press_count + 1
        except PieceTimeoutError:
            if not captured_count:
                raise
            print_error(
                f"No other cork came, so the check uses {format_count(captured_count, 'cork')}."
            )
            return
        for result in step.get_results():
            if result["status"] == "refused":
                print_error(f"Not used: {result['reason']}.")


def _print_outcome(outcome: ReferenceCheck, as_json: bool) -> None:
    if as_json:
        print_json(build_check_record(outcome))
        return
    print_line(f"The check {'passed' if outcome.passed else 'failed'}: {outcome.summary}.")
    for message in outcome.left_out:
        print_line(f"  {message}")
