"""A product's last trained model, its summary, and whether it is still current."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cork_host.dataset import layout
from cork_host.dataset.feature_cache import MeasurementCache, compute_cache_key
from cork_host.dataset.loader import measure_dataset
from cork_host.dataset.measurements import compute_piece_digest
from cork_host.dataset.product_file import bind_grades
from cork_host.dataset.samples import find_training_pieces
from cork_host.journal import Transaction
from cork_host.product.directory import MODEL_FILE, WorkspaceProduct, map_product_directories
from cork_host.product.editing import DatasetContents
from cork_host.product.grades import read_rules
from cork_host.training.metrics import AssessmentLevel
from cork_host.training.model_file import read_model
from cork_shared.core.errors import InputRejectedError, ModelError
from cork_shared.core.message import Message
from cork_shared.core.model import Model, load_model
from cork_shared.products import Grade, get_model_definition
from cork_shared.util.typed_json import ValidationError, from_builtins, to_builtins

# An unreadable summary only marks the model as outdated, since training replaces it.
SUMMARY_FILE = ".training-summary.json"
# Holds every model that was saved, by id, to explain the grades of earlier lots.
_HISTORY_DIRECTORY = ".models"
# The placeholders of a summary's messages that hold the name of a grade.
_GRADE_KEYS = ("grade", "other_grade")


@dataclass(frozen=True)
class ModelComparison:
    """A comparison of a new model with the one that was in use."""

    verdict: str
    notice: Message
    pieces: int
    # How many of those samples the new model grades better, and how many poorer.
    better: int
    poorer: int


@dataclass(frozen=True)
class TrainingSummary:
    """What the Model screen shows of a training. The field names are `SUMMARY_FILE`'s keys."""

    model_id: str
    # `compute_fingerprint` of the dataset at the time of training.
    fingerprint: str
    level: AssessmentLevel
    verdict: Message
    rests_on: list[Message]
    advice: list[Message]
    pieces: int
    by_line: int
    unsure: float
    # The out-of-fold prediction by piece id.
    guesses: dict[str, str]
    # The label and the prediction of each suspected label error by piece id, likeliest first.
    misfiled: dict[str, tuple[str, str]]
    against_previous: ModelComparison | None
    # `compute_photo_digest` at the time of training. An older summary has none.
    photo_digest: str | None = None
    # The product's id at the site that trained the model, if it was imported.
    imported_from: str | None = None


@dataclass(frozen=True)
class SavedModel:
    blob: bytes
    model: Model
    # None for a model that a command wrote.
    summary: TrainingSummary | None


def read_saved_model(product: WorkspaceProduct) -> SavedModel | None:
    try:
        blob, model = read_model(product.directory / MODEL_FILE)
    except (FileNotFoundError, ModelError):
        return None
    try:
        summary = from_builtins(
            TrainingSummary, json.loads((product.directory / SUMMARY_FILE).read_bytes())
        )
    except (FileNotFoundError, ValueError, ValidationError):
        return SavedModel(blob, model, None)
    return SavedModel(blob, model, summary if summary.model_id == model.model_id else None)


def find_model(root: Path, model_id: str) -> Model | None:
    """Return the current or earlier model `model_id` of any product in workspace `root`."""
    for directory in map_product_directories(root).values():
        earlier_paths = (directory / _HISTORY_DIRECTORY).glob("*.cork")
        for path in directory / MODEL_FILE, *(p for p in earlier_paths if p.stem == model_id):
            with suppress(FileNotFoundError, ModelError):
                if (model := read_model(path)[1]).model_id == model_id:
                    return model
    return None


def save_model(
    transaction: Transaction, directory: Path, blob: bytes, summary: TrainingSummary
) -> None:
    transaction.write_file(directory / MODEL_FILE, blob)
    transaction.write_file(directory / _HISTORY_DIRECTORY / f"{summary.model_id}.cork", blob)
    transaction.write_file(directory / SUMMARY_FILE, json.dumps(to_builtins(summary)).encode())


def bind_model_grades(model: Model, contents: DatasetContents) -> tuple[Grade, ...]:
    """Return the grades of `model` with the ids that they have in the dataset."""
    definition, model_definition = contents.definition, get_model_definition(model)
    if model_definition and all(
        definition.find_overlapping_grades(grade.id) for grade in model_definition.grades
    ):
        return model_definition.grades
    return bind_grades(definition, model.grades, contents.directory).grades


def apply_current_names(saved: SavedModel, contents: DatasetContents) -> SavedModel:
    """Return `saved` with today's names for the grades that have only been renamed."""
    current_names = {grade.id: grade.name for grade in contents.definition.grades}
    grades = bind_model_grades(saved.model, contents)
    names = {grade.name: current_names.get(grade.id, grade.name) for grade in grades}
    if all(old == new for old, new in names.items()) or len(set(names.values())) < len(names):
        return saved

    def rename_grades(message: Message) -> Message:
        renamed = Message(message.template, id=message.id)
        renamed.values = {
            key: names.get(value, value) if key in _GRADE_KEYS and isinstance(value, str) else value
            for key, value in message.values.items()
        }
        return renamed

    model = load_model(saved.blob)
    model.grades = model.predictor.grades = list(names.values())
    summary = saved.summary and replace(
        saved.summary,
        verdict=rename_grades(saved.summary.verdict),
        rests_on=list(map(rename_grades, saved.summary.rests_on)),
        advice=list(map(rename_grades, saved.summary.advice)),
        guesses={piece: names.get(name, name) for piece, name in saved.summary.guesses.items()},
        misfiled={
            piece: (names.get(labeled, labeled), names.get(predicted, predicted))
            for piece, (labeled, predicted) in saved.summary.misfiled.items()
        },
    )
    return SavedModel(saved.blob, model, summary)


def compute_fingerprint(contents: DatasetContents, by_name: bool = False) -> str:
    """Hash what a training learns from. `by_name` is for a model that carries no grade ids."""
    dataset, rules = contents.dataset, read_rules(contents)
    training_inputs = (
        dataset.grades if by_name else [grade.id for grade in contents.definition.grades],
        [(piece.id, piece.grade) for piece in contents.pieces.values() if piece.grade is not None],
        [piece.is_scored for piece in dataset.pieces],
        [reference.id for reference in dataset.references + dataset.spares],
        [source.line if by_name or not source.rule else vars(source.rule) for source in rules],
        dataset.read_diameter_um(),
        # Without a pitch, the hash is that which earlier releases stored.
        *layout.read_list(contents.directory, layout.PITCH_FILE),
    )
    return hashlib.sha256(ascii(training_inputs).encode()).hexdigest()[:16]


def is_model_current(saved: SavedModel, contents: DatasetContents) -> bool:
    fingerprint = compute_fingerprint(contents, by_name=saved.model.product is None)
    if saved.summary is None or saved.summary.fingerprint != fingerprint:
        return False
    if saved.summary.photo_digest is not None:
        return saved.summary.photo_digest == compute_photo_digest(contents)
    # A summary without a digest is checked against the signatures that the model stores.
    samples = measure_dataset(contents.dataset, saved.model.feature_config).list_samples()
    return len(samples) == saved.summary.pieces and bool(
        find_training_pieces(saved.model, samples).all()
    )


def require_current_model(product: WorkspaceProduct) -> SavedModel:
    saved_model = read_saved_model(product)
    if not (saved_model and is_model_current(saved_model, DatasetContents(product))):
        raise build_outdated_model_error()
    return saved_model


def build_outdated_model_error() -> InputRejectedError:
    return InputRejectedError(
        Message("the samples have changed since the model was trained; train again")
    )


def compute_photo_digest(contents: DatasetContents) -> str:
    """Hash the bytes of every sorted piece and reference cork. Copying them does not change it."""
    dataset = contents.dataset
    pieces = [*(sample.piece for sample in dataset.pieces), *dataset.references, *dataset.spares]
    with MeasurementCache(dataset.directory) as cache:
        return compute_cache_key(
            *(compute_piece_digest(piece, cache.compute_digest) or b"" for piece in pieces)
        ).hex()
