"""A trained model with its metadata, and its conversion to and from a `.cork` file.

`Model`, `TrainingCamera` and `ReferenceHead` each have `extensions`: optional sections by tag. The
core only stores them. The module that owns a tag packs it, and must work without it.
"""

import binascii
import hashlib

from cork_shared.core.classifiers import NeuralClassifier
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import MAX_DIAMETER_UM, MAX_INPUTS, MIN_DIAMETER_UM, FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.predictor import Predictor
from cork_shared.core.self_test import SelfTestVectors
from cork_shared.core.serialization import (
    Reader,
    Writer,
    make_damage_error,
    pack_sections,
    unpack_sections,
)


class InputStatistics:
    """The importance and the distribution of one of the classifier's inputs."""

    def __init__(self, importance: int, std: int, grade_percentiles: "list[list[int]]") -> None:
        # A Q16 fraction; the importances of all inputs sum to `ONE`.
        self.importance = importance
        # The standard deviation, after any square root.
        self.std = std
        # For each grade, the 10th, 50th and 90th percentile, in Q16 of the feature's unit.
        self.grade_percentiles = grade_percentiles


class ModelProfile:
    """Data that explains grades, but never affects one. It is empty in a model of format 1."""

    def __init__(
        self, input_statistics: "list[InputStatistics]", thumbnails: "list[bytes]"
    ) -> None:
        # One for each input, in order.
        self.input_statistics = input_statistics
        # For each grade, a JPEG of a typical piece, or no bytes.
        self.thumbnails = thumbnails

    def write(self, writer: Writer) -> None:
        writer.write_integer(len(self.input_statistics))
        for statistics in self.input_statistics:
            writer.write_integers([statistics.importance, statistics.std])
            for values in statistics.grade_percentiles:
                writer.write_integers(values)
        writer.write_integer(len(self.thumbnails))
        for thumbnail in self.thumbnails:
            writer.write_bytes(thumbnail)

    @staticmethod
    def read(reader: Reader, grade_count: int) -> "ModelProfile":
        def read_statistics() -> InputStatistics:
            importance, std = reader.read_integer(0, ONE), reader.read_integer(1)
            return InputStatistics(
                importance, std, [reader.read_integers(3) for _ in range(grade_count)]
            )

        input_statistics = [read_statistics() for _ in range(reader.read_integer(0, MAX_INPUTS))]
        thumbnails = [reader.read_bytes() for _ in range(reader.read_integer(0, grade_count))]
        return ModelProfile(input_statistics, thumbnails)


MAX_CAMERAS = 16
MAX_REFERENCES = 32
_MAX_NAMED_VALUES = 256
_MAX_NAMED_VALUE = 1 << 40


def _write_named_values(writer: Writer, values: "dict[str, int]", names: "list[str]") -> None:
    writer.write_integers([values[name] for name in names])


def _read_named_values(reader: Reader, names: "list[str]") -> "dict[str, int]":
    return dict(zip(names, reader.read_integers(len(names), -_MAX_NAMED_VALUE, _MAX_NAMED_VALUE)))


class ReferenceHead:
    """One head of a reference cork. Camera normalization packs `descriptor` and `statistics`."""

    def __init__(
        self,
        descriptor: bytes,
        statistics: bytes,
        image_quality: "dict[str, int]",
        values: "dict[str, int]",
        extensions: "dict[str, bytes] | None" = None,
    ) -> None:
        self.descriptor = descriptor
        self.statistics = statistics
        self.image_quality = image_quality
        self.values = values
        self.extensions = extensions or {}


class ReferenceCork:
    """One reference cork, as measured through the training camera."""

    def __init__(self, name: str, heads: "list[ReferenceHead]") -> None:
        self.name = name
        self.heads = heads


class TrainingCamera:
    """The cameras that took the training photos, their image quality and the reference corks."""

    def __init__(
        self,
        names: "list[str]",
        quality_ranges: "list[dict[str, int]]",
        references: "list[ReferenceCork]",
        extensions: "dict[str, bytes] | None" = None,
    ) -> None:
        # From the photos' EXIF. A rig's samples have none.
        self.names = names
        # The low, the typical and the high value of each image quality metric in the samples.
        self.quality_ranges = quality_ranges
        self.references = references
        self.extensions = extensions or {}

    def write(self, writer: Writer) -> None:
        writer.write_strings(self.names)
        # MicroPython's dictionaries keep no order.
        names = sorted(self.quality_ranges[0])
        writer.write_strings(names)
        for image_quality in self.quality_ranges:
            _write_named_values(writer, image_quality, names)
        features = sorted(self.references[0].heads[0].values) if self.references else []
        writer.write_strings(features)
        writer.write_integer(len(self.references))
        for reference in self.references:
            writer.write_string(reference.name)
            for head in reference.heads:
                writer.write_bytes(head.descriptor)
                writer.write_bytes(head.statistics)
                _write_named_values(writer, head.image_quality, names)
                _write_named_values(writer, head.values, features)
                writer.write_sections(head.extensions)
        writer.write_sections(self.extensions)

    @staticmethod
    def read(reader: Reader, version: int) -> "TrainingCamera":
        cameras = reader.read_strings(0, MAX_CAMERAS)
        names = reader.read_strings(0, _MAX_NAMED_VALUES)
        quality_ranges = [_read_named_values(reader, names) for _ in range(3)]
        features = reader.read_strings(0, _MAX_NAMED_VALUES)

        def read_extensions() -> "dict[str, bytes]":
            return reader.read_sections() if version >= 3 else {}

        def read_head() -> ReferenceHead:
            return ReferenceHead(
                reader.read_bytes(),
                reader.read_bytes(),
                _read_named_values(reader, names),
                _read_named_values(reader, features),
                read_extensions(),
            )

        references = [
            ReferenceCork(reader.read_string(), [read_head(), read_head()])
            for _ in range(reader.read_integer(0, MAX_REFERENCES))
        ]
        return TrainingCamera(cameras, quality_ranges, references, read_extensions())


def _migrate_format_1(sections: "dict[str, bytes]") -> None:
    """Format 1 has no training camera, so no camera normalization applies to it."""
    false_flag, profile = Writer(), Writer()
    false_flag.write_integer(0)
    ModelProfile([], []).write(profile)
    if "history" in sections:
        sections["history"] += bytes(false_flag.data)  # `at_baseline`
    sections["profile"], sections["camera"] = bytes(profile.data), bytes(false_flag.data)


SOURCES = ("photo", "scan")
_SECTIONS = ("recipe", "decider", "answers", "history", "profile", "camera")
_PRODUCT_SECTION = "product"

AT_BASELINE_WARNING = Message(
    "this model is no better than guessing; sort the samples again, and train it again",
    id="model.at_baseline",
)
NO_CAMERA_LIMITS_WARNING = Message(
    "this model is from an older version and cannot tell when the camera changes; "
    "train it again to protect its grades",
    id="model.no_camera_limits",
)


class Model:
    def __init__(
        self,
        source: str,
        feature_config: FeatureConfig,
        predictor: Predictor,
        self_test: SelfTestVectors,
        confusion: "list[list[int]]",
        training_signatures: bytes,
        model_id: str = "",
        profile: "ModelProfile | None" = None,
        camera: "TrainingCamera | None" = None,
        at_baseline: bool = False,
        extensions: "dict[str, bytes] | None" = None,
    ) -> None:
        self.source = source
        self.feature_config = feature_config
        self.predictor = predictor
        self.self_test = self_test
        # The cross-validated confusion matrix; a row is a true grade.
        self.confusion = confusion
        # A signature of each piece trained on, so that retraining can tell which are new.
        self.training_signatures = training_signatures
        self.model_id = model_id
        self.profile = profile or ModelProfile([], [])
        # True if cross-validation found it no better than the majority-class baseline.
        self.at_baseline = at_baseline
        self.camera = camera
        self.extensions = extensions or {}
        # The id and name of the product that it was trained on, and the id of each grade.
        self.product: "tuple[str, str, list[str]] | None" = None
        self.references = camera.references if camera else []
        # Shown wherever the model is used.
        self.warning = NO_CAMERA_LIMITS_WARNING if source == "photo" and camera is None else None
        if at_baseline:
            self.warning = AT_BASELINE_WARNING
        self.grades = predictor.grades
        self.method = predictor.method
        classifier = predictor.classifier
        self.tflite = classifier.tflite if isinstance(classifier, NeuralClassifier) else None


def dump_model(model: Model) -> bytes:
    """Return the bytes of the `.cork` file. Raises `ModelError` if it would exceed 1 MiB."""
    sections = [Writer() for _ in _SECTIONS]
    config, predictor, self_test, history, profile, camera = sections
    config.write_string(model.source)
    config.write_string(model.feature_config.feature_set)
    config.write_integers([model.feature_config.diameter_um, model.feature_config.defect_threshold])
    model.predictor.write(predictor)
    model.self_test.write(self_test, model.predictor.list_features())
    for row in model.confusion:
        history.write_integers(row)
    history.write_bytes(model.training_signatures)
    history.write_integer(int(model.at_baseline))
    model.profile.write(profile)
    camera.write_integer(int(model.camera is not None))
    if model.camera is not None:
        model.camera.write(camera)
    tagged_sections = {tag: bytes(section.data) for tag, section in zip(_SECTIONS, sections)}
    if model.product is not None:
        product_id, product_name, grade_ids = model.product
        product = Writer()
        product.write_string(product_id)
        product.write_string(product_name)
        product.write_strings(grade_ids)
        tagged_sections[_PRODUCT_SECTION] = bytes(product.data)
    return pack_sections(model.extensions | tagged_sections)


def load_model(blob: bytes) -> Model:
    """Return the model in `blob`, of any format version so far. Raises `ModelError` if invalid."""
    version, tagged_sections = unpack_sections(blob)
    if version == 1:
        _migrate_format_1(tagged_sections)
    for tag in _SECTIONS:
        if tag not in tagged_sections:
            raise make_damage_error("it has no " + tag + " section")
    sections = [Reader(tagged_sections.pop(tag)) for tag in _SECTIONS]
    product_section = tagged_sections.pop(_PRODUCT_SECTION, None)
    (
        config_reader,
        predictor_reader,
        self_test_reader,
        history_reader,
        profile_reader,
        camera_reader,
    ) = sections
    source = config_reader.read_choice(SOURCES, "kind of input")
    feature_config = FeatureConfig(
        config_reader.read_string(),
        config_reader.read_integer(MIN_DIAMETER_UM, MAX_DIAMETER_UM),
        config_reader.read_integer(1, 255),
    )
    predictor = Predictor.read(predictor_reader, version)
    self_test = SelfTestVectors.read(self_test_reader, predictor.list_features())
    confusion = [
        history_reader.read_integers(len(predictor.grades), 0, 1 << 31) for _ in predictor.grades
    ]
    training_signatures = history_reader.read_bytes()
    at_baseline = bool(history_reader.read_integer(0, 1))
    profile = ModelProfile.read(profile_reader, len(predictor.grades))
    has_camera = camera_reader.read_integer(0, 1)
    camera = TrainingCamera.read(camera_reader, version) if has_camera else None
    for section in sections:
        section.require_end()
    model_id = binascii.hexlify(hashlib.sha256(blob).digest()[:6]).decode()
    model = Model(
        source,
        feature_config,
        predictor,
        self_test,
        confusion,
        training_signatures,
        model_id,
        profile,
        camera,
        at_baseline,
        tagged_sections,
    )
    if product_section is not None:
        product_reader, grade_count = Reader(product_section), len(predictor.grades)
        model.product = (
            product_reader.read_string(),
            product_reader.read_string(),
            product_reader.read_strings(grade_count, grade_count),
        )
        product_reader.require_end()
    return model
