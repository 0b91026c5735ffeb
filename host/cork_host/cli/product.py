"""`cork product`: list, create, change or pick what the rig grades."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import click

from cork_host.cli.connection import RigOpener, product_option, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.training.model_file import read_model
from cork_host.util import text_input
from cork_shared.core.errors import CorkError
from cork_shared.core.inputs import STOPPER_DIAMETER_UM
from cork_shared.protocol.inventory import Product, find_product
from cork_shared.protocol.requests import (
    CreateProduct,
    EditProduct,
    GetStatus,
    RemoveProduct,
    SelectProduct,
    SetBins,
    SetTrays,
)
from cork_shared.protocol.status import Snapshot
from cork_shared.util.names import normalize_name
from cork_shared.util.terminal import print_error


def _split_list(text: str) -> tuple[str, ...]:
    """By semicolons if there are any, so that a name may hold a comma."""
    return tuple(part.strip() for part in text.split(";" if ";" in text else ","))


def _parse_bins(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, _split_list(text)))
    except ValueError:
        raise click.UsageError("Give the bins as whole numbers, such as 1,2,2.") from None


@click.group("product")
def command() -> None:
    """A product holds grade names, a diameter, a calibration, bins, samples and a model."""


@command.command("list")
@json_option
@rig_options
def list_products(open_rig: RigOpener, as_json: bool) -> None:
    """List the rig's products. A star marks the one that is picked."""
    with open_rig() as rig:
        _print_products(rig.execute(GetStatus()), as_json)


@command.command()
@click.argument("name")
@click.option("--grades", metavar="A,B,C", help="Best first.")
@click.option("--diameter", metavar="MM", help="The nominal diameter.  [default: 24]")
@click.option("--bins", metavar="1,2,2", help="Each grade's bin; by default its own.")
@click.option(
    "--like",
    metavar="MODEL",
    type=click.Path(path_type=Path),
    help="Take the grades and the diameter from this model.",
)
@click.option("--trays", "in_trays", is_flag=True, help="Its pieces are shown by the tray.")
@json_option
@rig_options
def create(
    open_rig: RigOpener,
    name: str,
    grades: str | None,
    diameter: str | None,
    bins: str | None,
    like: Path | None,
    in_trays: bool,
    as_json: bool,
) -> None:
    """Create a product and pick it."""
    if like and not grades and not diameter:
        model = read_model(like)[1]
        names, diameter_um = tuple(model.grades), model.feature_config.diameter_um
    elif grades and not like:
        names = _split_list(grades)
        diameter_um = (
            text_input.parse_diameter_um(diameter, "--diameter")
            if diameter
            else STOPPER_DIAMETER_UM
        )
    else:
        raise click.UsageError("Give --grades (and --diameter), or else --like.")
    numbers = _parse_bins(bins) if bins else None
    with open_rig() as rig:
        rig.execute(CreateProduct(name, names, diameter_um, numbers))
        if in_trays:
            rig.execute(SetTrays(True))
        _print_products(status := rig.execute(GetStatus()), as_json)
    then = "teach it or flash a model" if status.replay else "run 'cork calibrate'"
    print_error(f"Created {status.product.name} and picked it. Next, {then}.")


@command.command()
@product_option
@click.option("--name", metavar="NAME", help="Its new name.")
@click.option("--grades", metavar="A,B,C", help="All its grades from now on, best first.")
@click.option(
    "--rename",
    "renames",
    metavar="OLD NEW",
    nargs=2,
    multiple=True,
    help="Rename a grade. One new name for two grades merges them; two for one splits it.",
)
@click.option("--diameter", metavar="MM", help="Its nominal diameter, while it has no samples.")
@click.option("--trays/--singly", "in_trays", default=None, help="How its pieces are shown.")
@json_option
@rig_options
def edit(
    open_rig: RigOpener,
    product: str | None,
    name: str | None,
    grades: str | None,
    renames: tuple[tuple[str, str], ...],
    diameter: str | None,
    in_trays: bool | None,
    as_json: bool,
) -> None:
    """Change a product. Its samples, bins, calibration and models follow their grades."""
    if not (name or grades or renames or diameter or in_trays is not None):
        raise click.UsageError("Give --name, --grades, --rename, --diameter, --trays or --singly.")
    diameter_um = text_input.parse_diameter_um(diameter, "--diameter") if diameter else None
    order = _split_list(grades) if grades else None
    with open_rig() as rig:
        if name or grades or renames or diameter:
            old = _get_product(rig.execute(GetStatus()), product)
            definition = old.redefine(name, _list_new_grades(old, renames, order), diameter_um)
            rig.execute(EditProduct(definition, secrets.token_hex(6)))
        if in_trays is not None:
            rig.execute(SetTrays(in_trays, name or product))
        _print_products(rig.execute(GetStatus()), as_json)


def _get_product(status: Snapshot, name: str | None) -> Product:
    return status.product if name is None else find_product(status.products, name)


def _list_new_grades(
    product: Product, renames: Sequence[tuple[str, str]], order: Sequence[str] | None
) -> list[tuple[str, list[str]]]:
    """Return each new grade's name with the names of the grades that it takes over."""
    pairs = [(product.resolve_grade_name(old), new) for old, new in renames]
    grades: dict[str, tuple[str, list[str]]] = {}
    for old in product.grades:
        for new in [new for renamed, new in pairs if renamed == old] or [old]:
            grades.setdefault(normalize_name(new), (new, []))[1].append(old)
    if order is None:
        return list(grades.values())
    return [(new, grades.get(normalize_name(new), (new, []))[1]) for new in order]


@command.command()
@click.argument("name")
@json_option
@rig_options
def remove(open_rig: RigOpener, name: str, as_json: bool) -> None:
    """Take a product off the operator's list.

    If it has samples, a model or a calibration, the rig keeps those, and picking it brings it back.
    """
    with open_rig() as rig:
        rig.execute(RemoveProduct(name))
        _print_products(rig.execute(GetStatus()), as_json)


@command.command()
@click.argument("name")
@json_option
@rig_options
def pick(open_rig: RigOpener, name: str, as_json: bool) -> None:
    """Switch the rig to another product, with its model and calibration."""
    with open_rig() as rig:
        rig.execute(SelectProduct(name))
        _print_products(rig.execute(GetStatus()), as_json)


@command.command("bins")
@click.argument("bins", metavar="1,2,2")
@product_option
@json_option
@rig_options
def set_bins(open_rig: RigOpener, bins: str, product: str | None, as_json: bool) -> None:
    """Say which bin each grade goes to, best grade first."""
    numbers = _parse_bins(bins)
    with open_rig() as rig:
        grades = _get_product(rig.execute(GetStatus()), product).grades
        if len(numbers) != len(grades):
            raise CorkError(
                f"give one bin for each of the {len(grades)} grades, not {len(numbers)}"
            )
        rig.execute(SetBins(dict(zip(grades, numbers, strict=True)), product))
        _print_products(rig.execute(GetStatus()), as_json)


def _print_products(status: Snapshot, as_json: bool) -> None:
    for product in status.products:
        if as_json:
            print_json(_build_json_record(product, picked=product == status.product))
        elif product.removed:
            print_line(f"  {product.name}: removed; 'cork product pick' brings it back")
        else:
            _print_product(product, status)


def _build_json_record(product: Product, picked: bool) -> dict[str, object]:
    return {
        "product": product.name,
        "picked": picked,
        "removed": product.removed,
        "grades": product.grades,
        "bins": product.bins,
        "diameter_mm": product.diameter_um / 1000,
        "in_trays": product.in_trays,
        "model_id": product.model and product.model.model_id,
        "calibration_id": product.calibration,
    }


def _print_product(product: Product, status: Snapshot) -> None:
    facts = [f"{product.diameter_um / 1000:g} mm"]
    if product.in_trays:
        facts.append("in trays")
    facts.append(f"model {product.model}" if product.model else "no model")
    if not status.replay:
        facts.append("calibrated" if product.calibration else "not calibrated")
    print_line(f"{'*' if product == status.product else ' '} {product.name}: {', '.join(facts)}")
    bins = zip(product.grades, product.bins, strict=False)
    print_line("    " + ", ".join(f"{grade} -> bin {number}" for grade, number in bins))
