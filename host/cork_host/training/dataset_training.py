"""From a folder of sorted pieces to a model and its report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cork_host.dataset import layout, product_file
from cork_host.dataset.feature_table import FeatureTable, detect_wrong_grade_order
from cork_host.dataset.layout import Dataset, read_dataset
from cork_host.dataset.loader import (
    TOO_FEW_REFERENCES,
    MeasuredDataset,
    fit_dataset_camera,
    list_camera_warnings,
    measure_dataset,
)
from cork_host.dataset.references import check_reference_count
from cork_host.dataset.samples import Sample, describe_duplicates, to_feature_table
from cork_host.dataset.scenes import create_feature_config, is_for_scans
from cork_host.training.comparison import (
    PairedComparison,
    check_comparable,
    compare_on_unseen_pieces,
    describe_dropped_rules,
)
from cork_host.training.fit import TrainingConfig
from cork_host.training.report import write_training_report
from cork_host.training.rule_parser import parse_rules
from cork_host.training.train import TrainingResult, fit_model
from cork_host.util import text_input
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.core.rules import Rule
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.util.files import write_atomically


@dataclass(frozen=True)
class TrainingOptions:
    """None leaves a choice to the dataset."""

    features: str | None = None
    diameter_um: int | None = None
    defect_grey: int | None = None
    # A folder of reference corks, in place of the dataset's own.
    reference: Path | None = None
    # Its rules are left empty. They come from the sentences below and from rules.txt.
    plan: TrainingConfig = TrainingConfig()  # noqa: RUF009 (it is frozen)
    rules: tuple[str, ...] = ()
    review_percent: float = 0
    # An older model to compare with, and what to call it in a complaint.
    against: Model | None = None
    against_name: str = "the old model"
    # Give the model ids even if the dataset has no product.json yet; the caller then writes it.
    with_ids: bool = False
    # The trays' pitch in mm, as it was typed.
    pitch: str | None = None


@dataclass(frozen=True)
class PreparedDataset:
    """A dataset that is ready to be learned. The nth example is the nth sample."""

    measured: MeasuredDataset
    samples: list[Sample]
    examples: FeatureTable
    refusals: list[InputRejectedError]
    warnings: list[Message]


@dataclass(frozen=True)
class DatasetTraining:
    dataset: Dataset
    trained: TrainingResult
    # The nth is the nth example of `trained.guesses`.
    samples: list[Sample]
    refusals: list[InputRejectedError]
    warnings: list[Message]
    contest: PairedComparison | None

    def as_json(self) -> dict[str, Any]:
        model = self.trained.model
        return (
            {"method": model.method, "features": model.feature_config.feature_set}
            | {"model_id": model.model_id, "dataset": str(self.dataset.directory)}
            | self.trained.to_json()
            | {"grades": self.dataset.grades, "warnings": list(map(str, self.warnings))}
            | {"rules": [str(rule.describe(model.grades)) for rule in self.trained.config.rules]}
            | {"references": [each.name for each in model.references]}
            | {"against": self.contest and self.contest.to_json()}
        )


def train_model(
    directory: Path,
    options: TrainingOptions = TrainingOptions(),
    progress: Progress = NO_PROGRESS,
) -> DatasetTraining:
    """It writes only to the dataset's cache. Refusals and warnings also go to `progress`."""
    dataset, recipe = open_dataset(directory, options)
    plan = replace(options.plan, rules=_read_training_rules(options.rules, dataset, recipe))
    pitch_um = (
        dataset.read_pitch_um(recipe.diameter_um)
        if options.pitch is None
        else text_input.parse_pitch_um(options.pitch, recipe.diameter_um, "--pitch")
    )
    if old := options.against:
        check_comparable(old, options.against_name, dataset.grades, dataset.source)
    has_ids = options.with_ids or (dataset.directory / layout.PRODUCT_FILE).exists()
    product = product_file.read_definition(dataset.directory, dataset.grades) if has_ids else None
    gathered = prepare_dataset(dataset, recipe, progress)
    if options.reference and not gathered.measured.references:
        raise CorkError(f"{options.reference}: {TOO_FEW_REFERENCES}")
    dropped = describe_dropped_rules(old, plan) if old else []
    if old and old.references and not gathered.measured.references:
        dropped.append(
            Message(
                "the old model has reference corks; to keep them, give their photos again",
                id="retraining.references_dropped",
            )
        )
    progress.warn_all(dropped)

    progress.advance(Message("Learning the grades"))
    samples = gathered.samples
    trained = fit_model(
        gathered.examples,
        recipe,
        plan,
        b"".join(each.signature for each in samples),
        options.review_percent,
        render_piece=lambda nth: samples[nth].thumbnail(),
        camera=None if is_for_scans(recipe) else fit_dataset_camera(gathered.measured),
        product=product,
        pitch_um=pitch_um,
    )
    outcome = None
    if old:
        outcome = compare_on_unseen_pieces(
            old,
            trained,
            samples,
            _remeasure_samples(old.feature_config, recipe, gathered, progress),
        )
    warnings = gathered.warnings + dropped
    return DatasetTraining(dataset, trained, samples, gathered.refusals, warnings, outcome)


def save_training(
    training: DatasetTraining, model: Path, report: Path | None, progress: Progress = NO_PROGRESS
) -> None:
    """The model goes last, so that a failure leaves an existing one as it was."""
    if report:
        progress.advance(Message("Writing the report"))
        notes = (training.contest, *training.warnings, *training.refusals)
        write_training_report(
            report, training.trained, training.samples, [str(note) for note in notes if note]
        )
    write_atomically(model, training.trained.blob)


def open_dataset(directory: Path, options: TrainingOptions) -> tuple[Dataset, FeatureConfig]:
    dataset = read_dataset(directory, reference_directory=options.reference)
    diameter_um = options.diameter_um or dataset.read_diameter_um()
    recipe = create_feature_config(
        dataset.source, options.features, diameter_um, options.defect_grey
    )
    if options.reference and is_for_scans(recipe):
        raise CorkError(
            "reference corks match a camera, and these are scans; leave out --reference"
        )
    if options.reference or dataset.references:
        where = options.reference or dataset.directory / layout.REFERENCE_DIRECTORY
        check_reference_count(dataset.references, where)
    return dataset, recipe


def prepare_dataset(
    dataset: Dataset, recipe: FeatureConfig, progress: Progress = NO_PROGRESS
) -> PreparedDataset:
    measured = measure_dataset(dataset, recipe, progress)
    samples, refusals = measured.list_samples(), measured.list_refusals()
    examples = to_feature_table(samples, dataset.grades, recipe)
    warnings = [*describe_duplicates(samples, examples), *list_camera_warnings(measured)]
    progress.warn_all([*refusals, *warnings])
    examples.check_grade_sizes(dataset.directory)
    if dataset.is_order_inferred and (order := detect_wrong_grade_order(examples)):
        raise CorkError(
            Message(
                "{path}: the folders' names give the order {grades}, but from the best-looking "
                "pieces to the worst it is {names}; list the grades in {file}, one a line, best "
                "first",
                path=str(dataset.directory),
                grades=", ".join(dataset.grades),
                names=", ".join(order),
                file=str(dataset.directory / layout.GRADES_FILE),
            )
        )
    return PreparedDataset(measured, samples, examples, refusals, warnings)


def _read_training_rules(
    given: Sequence[str], dataset: Dataset, recipe: FeatureConfig
) -> tuple[Rule, ...]:
    feature_set = FEATURE_SETS[recipe.feature_set]
    rules = parse_rules(given, "--rule", dataset.grades, feature_set)
    for path in dataset.find_text_files(layout.RULES_FILE):
        rules += parse_rules(text_input.read_lines(path), path, dataset.grades, feature_set)
    return tuple(rules)


def _remeasure_samples(
    requested_config: FeatureConfig,
    recipe: FeatureConfig,
    prepared: PreparedDataset,
    progress: Progress,
) -> Sequence[Sample | None]:
    """The same samples, measured as an older model measures."""
    if vars(requested_config) == vars(recipe):
        return prepared.samples
    again = measure_dataset(prepared.measured.dataset, requested_config, progress).list_samples()
    by_piece = {sample.sorted_piece: sample for sample in again}
    return [by_piece.get(sample.sorted_piece) for sample in prepared.samples]
