"""`cork trigger`: have the rig grade its next pieces."""

import click

from cork_host.cli.connection import RigOpener, rig_options, wait_for_piece, wait_option
from cork_host.cli.output import json_option, print_line, print_result, track_progress
from cork_shared.core.errors import InputRejectedError


@click.command("trigger")
@click.option(
    "--count", type=click.IntRange(1), default=1, metavar="N", help="How many pieces or trays."
)
@wait_option
@json_option
@rig_options
def command(open_rig: RigOpener, count: int, wait_s: int, as_json: bool) -> int:
    """Have the rig take its next pieces or trays, and print the results.

    On a real rig this presses the button once, and then follows the operator.
    """
    exit_status, step = 0, None
    with open_rig() as rig:
        for _ in track_progress(range(count), "Grading", count):
            step = wait_for_piece(rig, step, wait_s)
            for result in step.get_results():
                if result["status"] != "taught" or as_json:
                    print_result(result, as_json)
                elif result["grade"]:
                    print_line(f"{result['piece']}: taught as {result['grade']}")
                else:
                    print_line(f"{result['piece']}: stored")
                if result["status"] == "refused":
                    exit_status = InputRejectedError.exit_status
    return exit_status
