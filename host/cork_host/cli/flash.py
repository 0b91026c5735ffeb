"""`cork flash`: upload a model, have the rig verify it, and switch."""

from pathlib import Path

import click

from cork_host.cli.connection import RigOpener, product_option, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.training.model_file import read_model
from cork_shared.core.errors import CorkError
from cork_shared.protocol.requests import AT_BASELINE, Flash, GetStatus
from cork_shared.util.names import normalize_name
from cork_shared.util.terminal import escape_unprintable


@click.command("flash")
@click.argument("model_file", metavar="MODEL", type=click.Path(path_type=Path))
@product_option
@click.option("--force", is_flag=True, help="Flash a model that is no better than guessing.")
@json_option
@rig_options
def command(
    open_rig: RigOpener, model_file: Path, product: str | None, force: bool, as_json: bool
) -> None:
    """Put MODEL on the rig.

    The rig runs the model's known answers, and only then switches to it, between two pieces.
    If anything fails, the rig keeps the model that it has.
    """
    blob, model = read_model(model_file)
    if model.at_baseline and not force:
        raise CorkError(f"{model_file}: {AT_BASELINE}")
    with open_rig() as rig:
        status = rig.execute(GetStatus())
        picked = product is None or normalize_name(product) == normalize_name(status.product.name)
        skipped = picked and status.model is not None and status.model.model_id == model.model_id
        flash = Flash(blob, product, escape_unprintable(model_file.name), force)
        now = status.product if skipped else rig.execute(flash)
        after = rig.execute(GetStatus())
    if as_json:
        print_json({"model_id": model.model_id, "product": now.name, "skipped": skipped})
        return
    if skipped:
        print_line(f"Model {model.model_id} is already on {rig.name}, for product {now.name}.")
    else:
        print_line(
            f"Model {model.model_id} passed its checks on {rig.name}, for product {now.name}."
        )
    before = status.product
    if picked and (now.grades, now.diameter_um) != (before.grades, before.diameter_um):
        size = f"{now.diameter_um / 1000:g} mm"
        print_line(
            f"The product now has the model's grades ({', '.join(now.grades)}) and size ({size})."
        )
    if lacking := now.list_grades_never_given(model.grades):
        print_line(
            f"It never gives {', '.join(lacking)}: such pieces will get one of its own grades."
        )
    if status.collecting:
        print_line("The rig is still storing pieces; run 'cork teach --stop' to grade.")
    if status.teaching:
        print_line(
            f"The rig is still teaching {status.teaching}; run 'cork teach --stop' to grade."
        )
    if picked and after.references and after.references.due and not now.in_trays:
        print_line(
            "Its pieces are unsure until the rig has seen the reference corks; run 'cork check'."
        )
    if picked and after.runtime == "core":
        print_line(
            "The rig has no TFLite interpreter, so Corkgrade's own integer code runs the network."
        )
