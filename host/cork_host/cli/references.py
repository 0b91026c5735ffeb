"""`cork references`: list a dataset's reference corks, or add some from a tray."""

import re
from pathlib import Path

import click

from cork_host.cli import options
from cork_host.cli.first_run import announce_compiling
from cork_host.cli.output import print_line
from cork_host.dataset import product_file
from cork_host.dataset.loader import measure_dataset
from cork_host.dataset.scenes import create_feature_config
from cork_host.product.directory import WorkspaceProduct, find_workspace_root
from cork_host.product.editing import DatasetContents
from cork_host.product.references import enroll_from_tray
from cork_shared.camera_normalization.training_camera import get_source_name, is_spare
from cork_shared.photos.discovery import PieceFiles


@click.command("references")
@click.argument(
    "directory", metavar="DATASET", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--tray",
    nargs=2,
    metavar="FIRST SECOND",
    type=options.EXISTING_FILE,
    help="The photos of both sides of a tray to take corks from.",
)
@click.option("--at", "positions", metavar="PLACES", help="Their places on its map, as in C7,D2.")
def command(directory: Path, tray: tuple[Path, Path] | None, positions: str | None) -> None:
    """List the reference corks of DATASET, or add the corks at some places of a tray.

    Once there are reference corks, new ones are spares, and the tray must hold three of the old.
    """
    if bool(tray) != bool(positions):
        raise click.UsageError("To add corks, give both --tray and --at.")
    announce_compiling()
    directory = directory.resolve()
    product = WorkspaceProduct(
        product_file.read_product_id(directory),
        product_file.get_product_name(directory),
        find_workspace_root(directory),
        directory,
    )
    if tray and positions:
        name = re.sub("_a$", "", tray[0].stem)
        files = PieceFiles(name, tuple(map(str, tray)))
        unique_positions = dict.fromkeys(re.split(r"[\s,;]+", positions.upper().strip(" ,;")))
        print_line(f"{enroll_from_tray(product, files, list(unique_positions))}.")
        print_line("Write each number on its cork's side, and train again.")
    dataset = DatasetContents(product).dataset
    feature_config = create_feature_config(dataset.source, None, dataset.read_diameter_um())
    references = measure_dataset(dataset, feature_config).references
    for reference in references:
        source = get_source_name(reference)
        details = f"  {source}" * (source != reference.name) + "  (spare)" * is_spare(reference)
        print_line(f"{reference.name}{details}")
    if not references:
        print_line("Fewer than three reference corks can be used; add some with --tray and --at.")
