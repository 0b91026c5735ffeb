"""`cork compare`: cross-validate every method on the same data."""

from pathlib import Path

import click

from cork_host.cli import fitting_options, options
from cork_host.cli.figures import format_kappa, print_confusion_matrix
from cork_host.cli.output import json_option, print_json, print_line, print_table
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.dataset.feature_table import FeatureTable
from cork_host.studies.table import read_table
from cork_host.training.cross_validation import FOLD_COUNT, compute_pooled_metrics
from cork_host.training.fit import TrainingConfig
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.message import Message
from cork_shared.core.predictor import METHODS
from cork_shared.util.terminal import print_error


@click.command()
@click.argument("path", metavar="DATASET|TABLE.csv", type=options.EXISTING_PATH)
@options.make_reference_option("Photos of the reference corks, which match the dataset's trays.")
@options.features_option
@options.diameter_option
@options.defect_gray_option
@fitting_options.combine_option
@fitting_options.neighbors_option
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True, help="Only these.")
@click.option("--splits", type=click.IntRange(1, 100), default=1, help="Average this many splits.")
@click.option("--grade-column", metavar="NAME", help="A table's column of grades.")
@click.option(
    "--ignore", metavar="NAME", multiple=True, help="A table's column that is no feature."
)
@click.option("--grade-order", metavar="A,B,C", default="", help="A table's grades, best first.")
@json_option
def command(
    path: Path,
    reference: Path | None,
    features: str | None,
    diameter_um: int | None,
    defect_grey: int | None,
    combine: str,
    neighbours: int,
    methods: tuple[str, ...],
    splits: int,
    grade_column: str | None,
    ignore: tuple[str, ...],
    grade_order: str,
    as_json: bool,
) -> int:
    """Cross-validate every method on a dataset, or on a table of measurements."""
    if path.is_dir():
        examples, exit_status = _load_dataset_features(
            path, features, diameter_um, defect_grey, reference
        )
    else:
        examples, exit_status = _load_table_features(path, grade_column, ignore, grade_order), 0
    examples.check_grade_sizes(path)

    methods = methods or METHODS
    with open_terminal_progress() as progress:
        scores = {
            method: compute_pooled_metrics(
                examples, TrainingConfig(method, combine, neighbours), splits
            )
            for method in progress.track(methods, Message("Comparing the methods"), len(methods))
        }
    if as_json:
        for method, score in scores.items():
            print_json(
                {"method": method, "splits": splits} | score.to_json() | {"grades": examples.grades}
            )
        return exit_status
    rows = [
        [method, f"{score.error:.1%}", f"{score.off_by_two:.1%}", format_kappa(score)]
        for method, score in scores.items()
    ]
    print_line(f"Grades, best first: {', '.join(examples.grades)}")
    print_table([["method", "wrong", "off by two or more", "kappa"], *rows])
    best_method = min(scores, key=lambda method: scores[method].error)
    print_line()
    print_line(
        f"Confusion matrix of {best_method}, by {FOLD_COUNT}-fold cross-validation"
        + f", {splits} splits added" * (splits > 1)
    )
    print_confusion_matrix(scores[best_method], examples.grades)
    return exit_status


def _load_dataset_features(
    directory: Path,
    features: str | None,
    diameter_um: int | None,
    defect_grey: int | None,
    reference: Path | None,
) -> tuple[FeatureTable, int]:
    """Return the features of the dataset in `directory`, and the exit status."""
    # A table needs no kernels, which take half a second to load.
    from cork_host.cli.first_run import announce_compiling
    from cork_host.training.dataset_training import TrainingOptions, open_dataset, prepare_dataset

    announce_compiling()
    dataset, recipe = open_dataset(
        directory, TrainingOptions(features, diameter_um, defect_grey, reference)
    )
    with open_terminal_progress() as progress:
        gathered = prepare_dataset(dataset, recipe, progress)
    return gathered.examples, InputRejectedError.exit_status if gathered.refusals else 0


def _load_table_features(
    path: Path, grade_column: str | None, ignore: tuple[str, ...], grade_order: str
) -> FeatureTable:
    if not grade_column:
        raise CorkError(
            f"{path}: a table needs the heading of its column of grades; add --grade-column HEADING"
        )
    table = read_table(
        path, grade_column, _split_names(",".join(ignore)), _split_names(grade_order)
    )
    for column in table.excluded_columns:
        print_error(f"{path}: left out the column '{column}', which holds no measurements")
    return table.examples


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
