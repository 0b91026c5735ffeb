"""`cork evaluate`: score a model on sorted pieces."""

from pathlib import Path

import click

from cork_host.cli import options
from cork_host.cli.figures import print_score
from cork_host.cli.first_run import announce_compiling
from cork_host.cli.output import json_option, print_json
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.grading.evaluation import Evaluation, evaluate_model
from cork_host.training.metrics import Metrics
from cork_host.training.model_file import open_grader
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.model import Model
from cork_shared.util.terminal import print_error


@click.command()
@click.argument("model_path", metavar="MODEL", type=options.EXISTING_FILE)
@click.argument("directory", metavar="DATASET", type=options.EXISTING_PATH)
@options.make_reference_option("The model's reference corks, through the camera that took DATASET.")
@json_option
def command(model_path: Path, directory: Path, reference: Path | None, as_json: bool) -> int:
    """Score MODEL on the sorted pieces in DATASET. An unsure piece counts by its best guess."""
    announce_compiling()
    grader = open_grader(model_path)
    with open_terminal_progress() as progress:
        evaluation = evaluate_model(grader, directory, reference, progress)
    if evaluation.training_piece_count:
        print_error(_format_leakage_warning(evaluation, grader.model))
    if as_json:
        print_json({"method": grader.model.method} | evaluation.to_json())
    else:
        exclusions = f"{evaluation.unsure_count} unsure; {len(evaluation.refusals)} more refused"
        basis = f"on {evaluation.metrics.piece_count} pieces ({exclusions})"
        print_score(evaluation.metrics, grader.model.grades, basis)
    return InputRejectedError.exit_status if evaluation.refusals else 0


def _format_leakage_warning(evaluation: Evaluation, model: Model) -> str:
    """Return the warning that some of the evaluated pieces were in the training set."""
    piece_count = evaluation.training_piece_count
    line = f"The model was trained on {piece_count} of these pieces, which flatters it"
    unseen, cross_validated = evaluation.held_out_metrics, Metrics.from_confusion(model.confusion)
    if unseen.piece_count:
        return f"{line}: {unseen.error:.1%} on the other {unseen.piece_count}"
    return (
        f"{line}: {cross_validated.error:.1%} when cross-validated"
        if cross_validated.piece_count
        else line
    )
