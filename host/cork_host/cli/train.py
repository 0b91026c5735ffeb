"""`cork train`: train a model on a dataset, and write it with its report."""

from pathlib import Path

import click

from cork_host.cli import fitting_options, options
from cork_host.cli.first_run import announce_compiling
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.cli.targets import check_html_output_path, check_output_path
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.cli.training_summary import print_training_summary
from cork_host.dataset.layout import GRADES_FILE, RULES_FILE
from cork_host.training.dataset_training import (
    DatasetTraining,
    TrainingOptions,
    save_training,
    train_model,
)
from cork_host.training.fit import TrainingConfig
from cork_host.training.model_file import open_grader
from cork_host.training.rule_parser import EXAMPLE_RULE
from cork_host.util import text_input
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.predictor import METHODS
from cork_shared.core.serialization import MAGIC

_OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("directory", metavar="DATASET", type=options.EXISTING_PATH)
@click.option("-o", "--output", required=True, type=_OUTPUT_FILE, help="The model to write.")
@options.make_reference_option("Photos of the workshop's reference corks, through the same camera.")
@click.option("--method", type=click.Choice(METHODS), default="ordinal", show_default=True)
@options.features_option
@options.diameter_option
@options.pitch_option
@options.defect_gray_option
@fitting_options.combine_option
@fitting_options.neighbors_option
@click.option(
    "--rule",
    "rules",
    multiple=True,
    help=f"A workshop rule: '{EXAMPLE_RULE.format(grade='NAME')}'.",
)
@click.option(
    "--review",
    metavar="PERCENT",
    default="0",
    callback=lambda _, __, text: text_input.parse_percent(text, "--review", max_percent=90),
    help="Send this share of pieces, the least certain, to a person.",
)
@click.option("--against", type=options.EXISTING_FILE, help="An older model to compare with.")
@click.option(
    "--report", type=_OUTPUT_FILE, help="The report to write.  [default: beside the model]"
)
@click.option("--no-report", is_flag=True, help="Write the model alone, which is quicker.")
@json_option
def command(
    directory: Path,
    output: Path,
    reference: Path | None,
    method: str,
    features: str | None,
    diameter_um: int | None,
    pitch: str | None,
    defect_grey: int | None,
    combine: str,
    neighbours: int,
    rules: tuple[str, ...],
    review: float,
    against: Path | None,
    report: Path | None,
    no_report: bool,
    as_json: bool,
) -> int:
    """Learn the grades of DATASET, a folder for each grade, and write a model and its report."""
    report = None if no_report else report or output.with_name(f"{output.stem}.report.html")
    _check_output_paths(output, report)
    announce_compiling()
    training_options = TrainingOptions(
        features=features,
        diameter_um=diameter_um,
        pitch=pitch,
        defect_grey=defect_grey,
        reference=reference,
        plan=TrainingConfig(method, combine, neighbours),
        rules=rules,
        review_percent=review,
        against=open_grader(against).model if against else None,
        against_name=str(against),
    )
    with open_terminal_progress() as progress:
        training = train_model(directory, training_options, progress)
        trained, comparison = training.trained, training.contest
        replaces_old = against and output.exists() and output.samefile(against)
        if replaces_old and comparison and comparison.verdict == "worse":
            raise CorkError(
                f"{output} is kept, since {comparison}; give -o another name to have both"
            )
        save_training(training, output, report, progress)

    if as_json:
        print_json(training.as_json() | {"report": report and str(report)})
    else:
        print_training_summary(trained)
        _print_inputs(training)
        if comparison:
            print_line(f"Against {against}, {comparison}.")
        summary = f"Wrote {output} (model {trained.model.model_id})"
        print_line(summary + (f" and {report}" if report else ""))
    return (
        InputRejectedError.exit_status if training.refusals or trained.assessment.at_baseline else 0
    )


def _print_inputs(training: DatasetTraining) -> None:
    dataset = training.dataset
    order = "told from the folders' names" if dataset.is_order_inferred else f"from {GRADES_FILE}"
    print_line(f"Dataset: {dataset.directory}")
    print_line(f"Grades, best first ({order}): {', '.join(dataset.grades)}")
    for path in dataset.find_text_files(RULES_FILE):
        print_line(f"Rules: {path}")
    if references := training.trained.model.references:
        print_line(f"Reference corks: {', '.join(reference.name for reference in references)}")
    if dataset.unsorted:
        print_line(f"Unsorted pieces, which were left out: {len(dataset.unsorted)}")


def _check_output_paths(model: Path, report: Path | None) -> None:
    check_output_path(model, "a model", ".cork", magic=MAGIC)
    if report:
        check_html_output_path(report)
        if report.resolve() == model.resolve():
            raise CorkError(f"{report}: -o and --report name the same file; give each its own")
