"""The summary of a new model that `cork train` prints."""

from cork_host.cli.figures import print_score
from cork_host.cli.output import print_line, print_table
from cork_host.training.explain import describe_feature_importance
from cork_host.training.train import (
    TrainingResult,
    describe_small_grades,
    find_label_errors,
    find_rule_conflicts,
)
from cork_shared.i18n import load_language


def print_training_summary(trained: TrainingResult) -> None:
    model, examples, format_english = (
        trained.model,
        trained.predictions.table,
        load_language("en").format_message,
    )
    print_line(format_english(trained.assessment.message))
    if importances := describe_feature_importance(model):
        print_line(f"Your grades rest on: {'; '.join(map(format_english, importances))}.")
    for message in (
        *(finding.message for finding in find_rule_conflicts(trained)),
        *describe_small_grades(examples),
    ):
        print_line(format_english(message))
    print_line()
    print_line(
        f"Trained {len(model.grades)} grades from {len(examples)} pieces of "
        f"{model.feature_config.diameter_um / 1000:g} mm."
    )
    if trained.assessment.is_error_known:
        _print_cross_validation(trained)
    if trained.assessment.level in ("good", "weak"):
        _print_review_table(trained)


def _print_cross_validation(trained: TrainingResult) -> None:
    score = trained.predictions.compute_metrics()
    basis = f"on {score.piece_count} pieces, each graded by a model that had not seen it"
    print_score(score, trained.model.grades, basis)
    print_line()
    if trained.config.rules:
        base_error = trained.predictions.compute_metrics_before_rules().error
        print_line(
            "That counts the pieces that a rule overrules. "
            f"Without rules, {base_error:.1%} are wrong."
        )
    if not trained.assessment.at_baseline and (misfiled := find_label_errors(trained)):
        print_line(f"Pieces that may be misfiled, which the report shows: {len(misfiled)}")


def _print_review_table(trained: TrainingResult) -> None:
    print_line("With --review PERCENT, the least certain pieces go to a person:")
    rows = [
        [
            f"{review.percent:g}" + (" (this model)" if review is trained.review else ""),
            f"{review.abstain_fraction:.1%}",
            f"{review.accepted_metrics.error:.1%}" if review.accepted_metrics.piece_count else "-",
        ]
        for review in trained.reviews
    ]
    print_table([["--review", "goes to a person", "wrong among the rest"], *rows])
    print_line()
