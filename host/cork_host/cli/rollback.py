"""`cork rollback`: go back to a product's previous model."""

import click

from cork_host.cli.connection import RigOpener, product_option, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_shared.protocol.requests import Rollback


@click.command("rollback")
@product_option
@json_option
@rig_options
def command(open_rig: RigOpener, product: str | None, as_json: bool) -> None:
    """Go back to the model that the product had before. Doing it again swaps them once more."""
    with open_rig() as rig:
        product_status = rig.execute(Rollback(product))
    model_id = product_status.model.model_id if product_status.model else None
    if as_json:
        print_json({"model_id": model_id, "product": product_status.name})
    else:
        print_line(f"Product {product_status.name} is back on model {product_status.model}.")
