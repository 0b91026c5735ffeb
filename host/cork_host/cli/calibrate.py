"""`cork calibrate`: guide the technician through the calibration of the active product."""

from contextlib import suppress

import click

from cork_host.cli.connection import RigOpener, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.sync.client import RigClient
from cork_host.util import text_input
from cork_shared.core.errors import CorkError, RigError
from cork_shared.protocol.requests import Calibrate, GetStatus
from cork_shared.protocol.status import (
    CANCEL_STEP,
    CalibrationStep,
    CalibrationStepResult,
    get_calibration_steps,
)
from cork_shared.util.terminal import print_error
from cork_shared.util.typed_json import to_builtins


def _parse_diameter_um(text: str) -> int:
    try:
        return text_input.parse_diameter_um(text, "the calipers' reading")
    except CorkError as error:
        raise click.BadParameter(str(error)) from None


@click.command("calibrate")
@json_option
@rig_options
def command(open_rig: RigOpener, as_json: bool) -> None:
    """Set focus, exposure, flat field and scale for the rig's picked product.

    Have a good piece, calipers and a sheet of white printer paper at hand. The old calibration
    stays in force until the last step is done.
    """
    with open_rig() as rig:
        status = rig.execute(GetStatus())
        if status.replay:
            raise RigError("this rig replays photos and needs no calibration")
        rig.execute(Calibrate(CANCEL_STEP))
        product = status.product
        print_error(
            f"Calibrating '{product.name}', {product.diameter_um / 1000:g} mm. Ctrl+C stops."
        )
        steps = get_calibration_steps(product.in_trays)
        try:
            for number, step in enumerate(steps, 1):
                print_error("")
                print_error(f"Step {number} of {len(steps)}. {step.instruction}")
                while not _run_step(rig, step, as_json):
                    pass
        except click.Abort:
            with suppress(RigError):
                rig.execute(Calibrate(CANCEL_STEP))
            print_error("")
            raise CorkError("stopped before the last step; the calibration is unchanged") from None
        references = rig.execute(GetStatus()).references
        if references and references.due and not product.in_trays:
            print_error(
                "Pieces are unsure until the rig has seen the reference corks; run 'cork check'."
            )


def _run_step(rig: RigClient, step: CalibrationStep, as_json: bool) -> bool:
    """Prompt for `step`, run it once, and return whether it is complete."""
    step_in_progress = rig.execute(GetStatus()).calibration_step
    try:
        if step.asks_diameter:
            diameter_um = click.prompt(
                "Its diameter in mm", value_proc=_parse_diameter_um, err=True
            )
        else:
            diameter_um = None
            click.prompt("Press Enter", "", show_default=False, prompt_suffix=" ", err=True)
        outcome = rig.execute(Calibrate(step.name, diameter_um))
    except KeyboardInterrupt:
        raise click.Abort from None
    if step_in_progress and not outcome.done and not rig.execute(GetStatus()).calibration_step:
        raise RigError("the rig has cancelled the calibration; run 'cork calibrate' again")
    _print_outcome(step, outcome, as_json)
    if outcome.done and outcome.readings.get("by_hand"):
        return click.confirm("Is it at its sharpest, and locked?", err=True)
    return outcome.done


def _print_outcome(step: CalibrationStep, outcome: CalibrationStepResult, as_json: bool) -> None:
    if as_json:
        print_json({"step": step.name} | to_builtins(outcome) | {"advice": str(outcome.advice)})
        return
    print_line(str(outcome.advice) if outcome.done else f"Not yet: {outcome.advice}.")
    for name, value in outcome.readings.items():
        if name != "by_hand":
            print_line(f"  {name.replace('_', ' ')}: {value}")
