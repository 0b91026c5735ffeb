"""Options that several verbs share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cork_host.util import text_input
from cork_shared.core.inputs import PUBLISHED_DEFECT_THRESHOLD
from cork_shared.feature_registry import FEATURE_SETS

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

features_option = click.option(
    "--features",
    type=click.Choice(list(FEATURE_SETS)),
    help="The feature set.  [default: robust for photos, scan for scans]",
)
diameter_option = click.option(
    "--diameter",
    "diameter_um",
    metavar="MM",
    callback=lambda _, __, text: text and text_input.parse_diameter_um(text, "--diameter"),
    help="The pieces' nominal diameter.  [default: the dataset's diameter.txt, or 24]",
)
pitch_option = click.option(
    "--pitch",
    metavar="MM",
    help="The distance between a tray's holes, centre to centre, which gives each cork's diameter "
    "and ovality.  [default: the product's pitch.txt, which its model stores]",
)
defect_gray_option = click.option(
    "--defect-grey",
    type=click.IntRange(1, 255),
    help=f"The published features' fixed level.  [default: {PUBLISHED_DEFECT_THRESHOLD}]",
)


def make_reference_option(help_text: str) -> Callable[[Any], Any]:
    return click.option("--reference", metavar="DIR", type=EXISTING_PATH, help=help_text)
