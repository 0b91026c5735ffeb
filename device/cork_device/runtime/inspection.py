"""Runs a capture through the pipeline, for grading, sample collection or a reference check."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cork_device.acquisition.source import Capture
from cork_device.runtime import samples
from cork_device.storage import queries
from cork_device.storage.active_product import ActiveProduct, VerifiedModel
from cork_device.storage.database import WritableLog
from cork_shared import vision
from cork_shared.camera_normalization.batch_check import MAX_NEIGHBOR_COUNT, Observation
from cork_shared.camera_normalization.references import identify_references
from cork_shared.camera_normalization.training_camera import count_set_size, get_source_name
from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import ReferenceCork
from cork_shared.events.from_result import SceneRecords, build_scene_records, list_logged_pieces
from cork_shared.events.schema import EVENT_ID_PATTERN, Piece, Role
from cork_shared.events.store import EncodedImages
from cork_shared.feature_registry import ROBUST
from cork_shared.pipeline import (
    FeatureExtractor,
    detect_pieces,
    extract_features,
    grade_pieces,
    hold_back,
    reject_untrusted,
)
from cork_shared.preview import encode_jpeg, encode_thumbnails, render_side
from cork_shared.scene import PieceResult, Scene
from cork_shared.types import HeadRoi

CHECK_REQUIRED = Message(
    "this camera is not matched to the model, so pieces are unsure; "
    "check it with the reference corks",
    id="camera.not_matched",
)
DUPLICATE_REFERENCE = Message(
    "this reference cork was shown already; show the next one", id="reference.shown_twice"
)


@dataclass(frozen=True)
class CollectionTask:
    """The label, a grade or a role, under which the next pieces are stored as samples."""

    grade: str | None = None
    role: Role | None = None
    # In a tray these corks are not samples.
    references: Sequence[ReferenceCork] = field(default=(), compare=False)


@dataclass(frozen=True)
class NormalizationState:
    """The mapping from this rig's camera to the model's training camera."""

    transform: CameraTransform | None = None
    # Set while a reference check is required.
    abstain_reason: Message | None = None
    # The last single pieces that were graded in this state, newest first, for the batch test.
    recent_pieces: deque[Observation] = field(
        default_factory=lambda: deque(maxlen=MAX_NEIGHBOR_COUNT), compare=False
    )


def get_feature_config(active: ActiveProduct) -> FeatureConfig:
    """Return the configuration of the `active` product's model, or the default without one."""
    if active.model:
        return active.model.model.feature_config
    return FeatureConfig(ROBUST.name, active.product.diameter_um)


def grade_capture(
    capture: Capture, active: ActiveProduct, model: VerifiedModel, normalization: NormalizationState
) -> Scene:
    """Return the graded scene of `capture`, in the grades of the `active` product."""
    scene = detect_pieces(capture.frames, capture.files, capture.camera_names)
    scene = extract_features(scene, model.grader, normalization.transform)
    abstain_reason = capture.abstain_reason if model.facts.protected else capture.unreliable_reason
    # A tray needs no reference check, because it is normalized by its own reference corks.
    if not abstain_reason and not scene.is_tray:
        abstain_reason = normalization.abstain_reason
    scene = grade_pieces(scene, model.grader, abstain_reason)
    checker, recent_pieces = model.grader.batch_checker, normalization.recent_pieces
    if not abstain_reason and (observation := model.grader.observe_scene(scene)):
        scene = hold_back(scene, model.grader, checker.check_piece(observation, recent_pieces))
        recent_pieces.appendleft(observation)
    return scene.map_pieces(lambda piece: _convert_to_product_grades(piece, active))


def label_capture(capture: Capture, active: ActiveProduct, collection: CollectionTask) -> Scene:
    """Return the scene of `capture`, in which each new sample has the status "taught"."""
    require_trusted_capture(capture)
    model = active.model.model if active.model else None
    predictor = model.predictor if model and model.references else None
    extractor = FeatureExtractor(get_feature_config(active), collection.references, predictor)
    scene = reject_untrusted(
        extract_features(detect_pieces(capture.frames, capture.files), extractor)
    )
    errors = [piece.error for piece in scene.pieces if piece.rois[1:] and piece.error]
    if errors and all(piece.status != "measured" for piece in scene.pieces):
        return Scene.from_error(errors[0], scene.frames, scene.is_tray)
    return scene.map_pieces(
        lambda piece: (
            replace(piece, status="taught", grade=collection.grade)
            if piece.status == "measured"
            else piece
        )
    )


def require_trusted_capture(capture: Capture) -> None:
    """Reject an unreliable `capture`, whose error a sample or check would pass to later pieces."""
    if capture.unreliable_reason:
        raise InputRejectedError(capture.unreliable_reason)


def get_normalization_state(active: ActiveProduct, log: WritableLog) -> NormalizationState:
    """Return the state from the stored reference check, or else from the references' origin."""
    if check := active.check:
        return NormalizationState(check.match, check.match.abstain_reason)
    if active.model is None or not active.model.model.references:
        return NormalizationState()
    if not _has_local_references(active, active.model, log):
        return NormalizationState(abstain_reason=CHECK_REQUIRED)
    # Without a transform, a tray that holds no reference corks would be unsure.
    return NormalizationState(
        CameraTransform() if active.product.in_trays and active.calibration else None
    )


class ReferenceCheckTask:
    """A reference check in progress, with the heads captured so far."""

    def __init__(self, model: VerifiedModel) -> None:
        self.model = model
        self.rois: list[HeadRoi] = []
        self.cork_count = 0
        # True once no more corks are accepted and the transform is being fitted.
        self.is_closed = False
        # Why the last capture was not accepted, if it was not.
        self.rejection: Message | None = None
        self._identified_names: set[str] = set()

    def add_capture(self, capture: Capture) -> Scene:
        """Add one reference cork, or a tray of all of them, and return the scene to report.

        An unusable or repeated cork raises `InputRejectedError`.
        """
        require_trusted_capture(capture)
        references = self.model.model.references
        scene = reject_untrusted(detect_pieces(capture.frames, capture.files, capture.camera_names))
        if scene.tray:
            corks = [piece.rois for piece in scene.pieces if piece.status == "detected"]
            corks = [rois for rois in corks if any(identify_references(references, rois))]
        elif error := scene.piece.error:
            raise error
        else:
            corks = [scene.piece.rois]
            self._require_usable(corks[0])
        self.rois += [roi for rois in corks for roi in rois]
        self.cork_count += len(corks)
        self.is_closed = scene.is_tray or self.cork_count >= count_set_size(references)
        return Scene((PieceResult("reference"),))

    def _require_usable(self, rois: tuple[HeadRoi, ...]) -> None:
        for roi in rois:
            if reason := vision.unfit_reason(roi.frame, roi.circle):
                raise InputRejectedError(reason, roi.file)
        names = {
            identification.reference.name
            for identification in identify_references(self.model.model.references, rois)
            if identification
        }
        if names & self._identified_names:
            raise InputRejectedError(DUPLICATE_REFERENCE)
        self._identified_names |= names


@dataclass(frozen=True)
class CachedPiece:
    """A recent piece whose frames are still in memory."""

    result: PieceResult
    feature_config: FeatureConfig
    # False if the capture or its tray is unreliable. Such frames never become a sample.
    is_trusted: bool

    def encode_picture(self, side: int, size_px: int) -> bytes | None:
        picture = render_side(self.result, side, self.feature_config, size_px)
        return None if picture is None else encode_jpeg(picture, size_px)

    def encode_thumbnails(self) -> EncodedImages:
        return encode_thumbnails(self.result, self.feature_config)

    def encode_sample(self, diameter_um: int) -> EncodedImages:
        """Return the piece's lossless crops, or none if it cannot be a sample."""
        piece = self.result
        if not piece.heads or not self.is_trusted:
            return ()
        if piece.cork:
            return samples.encode_tray_sample(piece.rois)
        return samples.encode_piece_sample(piece.frames, piece.rois, diameter_um)


class InspectionResult:
    """One capture with its scene, as the `active` product graded it or `collection` labeled it."""

    def __init__(
        self,
        capture: Capture,
        scene: Scene,
        active: ActiveProduct,
        collection: CollectionTask | None,
    ) -> None:
        self._capture, self.scene = capture, scene
        self._product, self._collection = active.product, collection
        is_trusted = capture.unreliable_reason is None and not (
            scene.is_tray and scene.abstain_reason
        )
        feature_config = get_feature_config(active)
        self.pieces = [
            CachedPiece(piece, feature_config, is_trusted) for piece in list_logged_pieces(scene)
        ]

    def build_records(self, setup_id: str, lot_id: str | None) -> SceneRecords:
        """Return the scene's records. A piece captured while teaching counts in no lot."""
        lot_id = None if self._collection else lot_id
        records = build_scene_records(self.scene, setup_id, lot_id, self._capture.piece_id)
        return replace(records, pieces=tuple(map(self._add_rig_fields, records.pieces)))

    def encode_samples(self) -> list[EncodedImages]:
        """Return the sample of each of `pieces`, which is empty unless it was taught."""
        return [
            piece.encode_sample(self._product.diameter_um)
            if piece.result.status == "taught"
            else ()
            for piece in self.pieces
        ]

    def to_json(self, event_id: str) -> tuple[dict[str, Any], ...]:
        """Return the lines of `cork grade --json`. A replayed scene has the name of its files."""
        capture = self._capture
        circle_maps = [photo.to_file_coordinates for photo in capture.photos]
        return tuple(self.scene.to_json(capture.piece_id or event_id, capture.files, circle_maps))

    def _add_rig_fields(self, piece: Piece) -> Piece:
        capture, product = self._capture, self._product
        if capture.diameter_um is not None:
            piece = replace(piece, diameter_um=capture.diameter_um, ovality_um=capture.ovality_um)
        if self._collection and piece.status == "taught":
            return replace(piece, role=self._collection.role)
        if piece.grade and piece.status == "graded":
            return replace(piece, bin=product.bins[product.grades.index(piece.grade)])
        return piece


def _convert_to_product_grades(result: PieceResult, active: ActiveProduct) -> PieceResult:
    """Return `result` in the product's grades. It is unsure if its grade has been split since."""
    if result.grade is None:
        return result
    grade, *other_grades = active.grades_by_model_grade[result.grade]
    grade_before_rules = (
        result.grade_before_rules and active.grades_by_model_grade[result.grade_before_rules][0]
    )
    result = replace(result, grade=grade, grade_before_rules=grade_before_rules)
    if not other_grades:
        return result
    split_reason = Message(
        "the model cannot tell apart {grades}, which were one grade; train and flash again",
        id="model.split_grades",
        grades=", ".join((grade, *other_grades)),
    )
    reason = (
        result.reason if result.status == "unsure" and not result.is_ambiguous else split_reason
    )
    return replace(result, status="unsure", reason=reason, is_ambiguous=False)


def _has_local_references(active: ActiveProduct, model: VerifiedModel, log: WritableLog) -> bool:
    """Return whether this rig captured every reference of `model` with its present calibration.

    A pulled sample's name contains its piece's event id, by which `log` finds the setup.
    """
    expected = active.setup.rig, active.setup.calibration
    for reference in model.model.references:
        id_match = re.search(EVENT_ID_PATTERN, get_source_name(reference))
        setup = id_match and queries.get_piece_setup(log, id_match[0])
        if not setup or (setup.rig, setup.calibration) != expected:
            return False
    return True
