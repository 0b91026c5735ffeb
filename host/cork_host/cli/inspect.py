"""`cork inspect`: print a model's contents."""

import logging
from pathlib import Path
from typing import Any

import click

from cork_host.cli import options
from cork_host.cli.figures import print_score
from cork_host.cli.output import json_option, print_json, print_line, print_table
from cork_host.cli.targets import check_output_path
from cork_host.training.explain import describe_feature_importance
from cork_host.training.metrics import Metrics, assess_model
from cork_host.training.model_file import read_model
from cork_shared.core.errors import CorkError
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import GAP
from cork_shared.core.model import Model
from cork_shared.core.serialization import unpack_sections
from cork_shared.i18n import load_language
from cork_shared.util.files import write_atomically

logger = logging.getLogger(__name__)


@click.command()
@click.argument("path", metavar="MODEL", type=options.EXISTING_FILE)
@click.option(
    "--tflite",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save a neural model's network as this .tflite file.",
)
@json_option
def command(path: Path, tflite: Path | None, as_json: bool) -> None:
    """Show what MODEL holds."""
    blob, model = read_model(path)
    logger.debug("read model %s from %s (%d bytes)", model.model_id, path, len(blob))
    if tflite:
        if model.tflite is None:
            raise CorkError(f"{path}: holds no network; train with --method neural")
        check_output_path(tflite, "a network", ".tflite")
        write_atomically(tflite, model.tflite)

    metadata = _collect_metadata(model, unpack_sections(blob)[0]) | {"bytes": len(blob)}
    score = Metrics.from_confusion(model.confusion)
    is_error_known = assess_model(score).is_error_known
    limits = {
        name: [round(size / ONE, 1) for size in sizes]
        for name, sizes in model.predictor.outlier_limits.defect_limits
    }
    if as_json:
        print_json(metadata | score.to_json(is_error_known) | {"unsure_over_mm": limits})
        return
    for name, value in metadata.items():
        text = (
            ("; " if name == "rests_on" else ", ").join(value) or "none"
            if isinstance(value, list)
            else value
        )
        print_line(f"{name.replace('_', ' '):<18}{text}")
    print_line()
    if limits:
        print_table(
            [["unsure over (mm)", *model.grades], *([name, *row] for name, row in limits.items())]
        )
        print_line()
    if is_error_known:
        print_score(score, model.grades, f"cross-validated on {score.piece_count} pieces")
    else:
        print_line(str(assess_model(score).message))


def _collect_metadata(model: Model, version: int) -> dict[str, Any]:
    predictor = model.predictor
    combines = {column.aggregation for column in predictor.inputs.columns} - {GAP}
    return {
        "model_id": model.model_id,
        "format": version,
        "source": model.source,
        "grades": model.grades,
        "diameter_mm": model.feature_config.diameter_um / 1000,
        "method": model.method,
        "combine": combines.pop() if len(combines) == 1 else "auto",
        "features": model.feature_config.feature_set,
        **(
            {"defect_grey": model.feature_config.defect_threshold}
            if model.feature_config.feature_set == "published"
            else {}
        ),
        "graded_on": list(dict.fromkeys(column.feature for column in predictor.inputs.columns)),
        "rests_on": list(
            map(load_language("en").format_message, describe_feature_importance(model))
        ),
        "guessing": model.at_baseline,
        "references": [reference.name for reference in model.references],
        "rules": [str(rule.describe(model.grades)) for rule in predictor.rules],
        "learned_rules": [str(rule.describe(model.grades)) for rule in predictor.learned_rules],
        "least_confidence": round(predictor.calibration.min_confidence / ONE, 4),
    }
