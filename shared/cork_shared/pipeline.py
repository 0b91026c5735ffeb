"""The one path from frames to grades, which training, `cork grade` and the rig all take.

    scene = detect_pieces(frames)
    scene = extract_features(scene, grader)
    scene = grade_pieces(scene, grader)

A run of single pieces then goes through `check_run` and `hold_back`; a tray is its own batch.

No stage raises for a bad picture: the piece, or the whole scene, gets the status "refused".
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress, zip_longest

from cork_shared.camera_normalization.batch_check import BatchChecker, Observation
from cork_shared.camera_normalization.correction import (
    IDENTITY_TRANSFORM,
    list_required_features,
    measure_roi,
)
from cork_shared.camera_normalization.domain_shift import (
    NOT_CORK,
    check_feature_bounds,
    check_without_ranges,
    drop_unconfirmed_holes,
    is_not_cork,
    measure_with_bounds,
)
from cork_shared.camera_normalization.fit import fit_camera_transform
from cork_shared.camera_normalization.local_optics import estimate_local_optics
from cork_shared.camera_normalization.references import check_references
from cork_shared.camera_normalization.spares import ignore_replaced_references
from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.camera_normalization.uncertainty import NEAR_BOUNDARY, is_near_boundary
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import Model, ReferenceCork
from cork_shared.core.predictor import Prediction, Predictor
from cork_shared.defect_types import HEAD_NAMES
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.scene import MULTIPLE_HEADS, Cork, PieceStatus, Scene
from cork_shared.scene import PieceResult as PieceResult
from cork_shared.trays.advice import find_advice
from cork_shared.trays.sizing import measure_tray_sizes, read_pitch
from cork_shared.trays.tray import (
    OUT_OF_VIEW,
    detect_frame_heads,
    find_reference_corks,
    is_tray_side,
    register_tray,
)
from cork_shared.types import Frame, Head, HeadRoi, PhotoFormat
from cork_shared.vision.detection.rectify import rectify_head
from cork_shared.vision.detection.tray import Detections
from cork_shared.vision.features.print_detection import flag_print
from cork_shared.vision.quality.checks import CUT_OFF
from cork_shared.vision.quality.descriptor import compute_descriptor, compute_similarity_matrix
from cork_shared.vision.self_test import verify_feature_extraction

NO_HEAD = Message(
    "no cork head is in view; put the piece in the middle, on a plain backdrop", id="photo.no_head"
)
ONE_HEAD_ONLY = Message(
    "only one head is shown; give both, as <piece>_a and <piece>_b or side by side in one photo",
    id="photo.one_head",
)
SAME_HEAD_TWICE = Message(
    "both pictures show the same head; turn the piece over and photograph the other head",
    id="photo.same_head",
)
# In thousandths. It exceeds `SAME_HEAD`, since a piece's heads may carry the same printed mark.
_SAME_PHOTO_SIMILARITY = 800
# A cause that shows on more than a third of a tray's corks, and on three or more, is the camera's.
_COMMON_CAUSE_DIVISOR, _MAX_CHANCE_COUNT = 3, 2


class FeatureExtractor:
    """Measures heads for training, as the camera of `references` would have seen them."""

    def __init__(
        self,
        feature_config: FeatureConfig,
        references: Sequence[ReferenceCork] = (),
        predictor: Predictor | None = None,
    ) -> None:
        """`predictor` is that of the model which `references` belong to, if there is one."""
        self.feature_config = feature_config
        self.references = references
        self.predictor = predictor
        # The distance between a tray's holes, which gives the scale, or None if it is not known.
        self.pitch_um: int | None = None

    def fit_transform(self, rois: Sequence[HeadRoi]) -> CameraTransform:
        """Return the transform fitted to `rois` of the reference corks. It may have failed."""
        transform = fit_camera_transform(self.references, rois, self.feature_config, self.predictor)
        return ignore_replaced_references(transform, self.references)

    def select_transform(
        self, rois: Sequence[HeadRoi], default: CameraTransform | None
    ) -> CameraTransform | None:
        """Return the transform for a tray's photo that shows `rois` of the reference corks."""
        return self.fit_transform(rois) if rois else default

    def measure(self, roi: HeadRoi, transform: CameraTransform | None = None) -> Head:
        """Return the features of `roi` through `transform`, or raise `InputRejectedError`."""
        return measure_roi(roi, self.feature_config, transform)


class Grader(FeatureExtractor):
    """A model, ready to measure only the features that it needs and to grade them."""

    def __init__(
        self, model: Model, run_network: Callable[[list[int]], list[int]] | None = None
    ) -> None:
        super().__init__(model.feature_config, model.references, model.predictor)
        self.model = model
        self.pitch_um = read_pitch(model)
        self._predictor = (
            model.predictor.with_runner(run_network) if run_network else model.predictor
        )
        self._requested_features = list_required_features(model.predictor, model.feature_config)
        self.batch_checker = BatchChecker(model)

    def select_transform(
        self, rois: Sequence[HeadRoi], default: CameraTransform | None
    ) -> CameraTransform | None:
        """If the model has reference corks, a photo with neither those nor `default` fails."""
        return self.fit_transform(rois) if rois or (self.references and not default) else default

    def measure(self, roi: HeadRoi, transform: CameraTransform | None = None) -> Head:
        camera, features = self.model.camera, self._requested_features
        if camera is None:
            head = measure_roi(roi, self.feature_config, transform, features)
            is_trained_in_color = bool(self._predictor.inputs.color_defaults)
            reason = check_without_ranges(head.image_quality, is_trained_in_color)
            return replace(head, abstain_reason=head.abstain_reason or reason)
        if transform and transform.is_local:
            # The references share the photo, so its camera cannot have changed since the fit.
            return replace(
                measure_roi(roi, self.feature_config, transform, features), is_normalized=True
            )
        return measure_with_bounds(
            roi, self.feature_config, camera, transform or IDENTITY_TRANSFORM, features
        )

    def grade(
        self,
        frames: Sequence[Frame],
        files: Sequence[str] = (),
        transform: CameraTransform | None = None,
        abstain_reason: Message | None = None,
        cameras: Sequence[str | None] = (),
    ) -> Scene:
        """Return the scene of `frames` after all three stages, whose parameters these are."""
        scene = extract_features(detect_pieces(frames, files, cameras), self, transform)
        return grade_pieces(scene, self, abstain_reason)

    def predict(self, piece: PieceResult, abstain_reason: Message | None = None) -> PieceResult:
        """Return the measured `piece` as graded or unsure. `abstain_reason` makes it unsure."""
        heads = drop_unconfirmed_holes(piece.heads)
        prediction = self._predictor.predict([head.values for head in heads])
        abstain_reason = abstain_reason or self._find_abstain_reason(heads, prediction)
        grades = self.model.grades
        head_ranks = [self._rank_head(head) for head in heads]
        confidence = (
            min(prediction.confidence, ONE // len(grades))
            if abstain_reason
            else prediction.confidence
        )
        return replace(
            piece,
            status="graded" if prediction.is_confident and not abstain_reason else "unsure",
            grade_index=prediction.grade,
            grade=grades[prediction.grade],
            confidence=round(confidence / ONE, 4),
            reason=abstain_reason or prediction.reason,
            heads=tuple(heads),
            rule=prediction.rule,
            grade_before_rules=grades[prediction.grade_before_rules],
            is_ambiguous=prediction.is_ambiguous and not abstain_reason,
            head_grades=tuple(grades[grade_index] for grade_index, _ in head_ranks),
            better_head=HEAD_NAMES[head_ranks.index(min(head_ranks))],
        )

    def observe_piece(self, piece: PieceResult) -> Observation | None:
        """Return what the batch test needs of the graded `piece`, if it takes part."""
        return None if piece.reason is NOT_CORK else self.batch_checker.observe(piece.heads)

    def observe_scene(self, scene: Scene) -> Observation | None:
        """Return the observation of `scene` for a run of single pieces; a tray has none."""
        return None if scene.is_tray else self.observe_piece(scene.piece)

    def run_self_test(self) -> None:
        """Raises `ModelError` unless this machine grades exactly as training did."""
        verify_feature_extraction(self.model)
        check_references(self.model.references)
        self.model.self_test.verify(self._predictor)

    def _rank_head(self, head: Head) -> tuple[int, int]:
        """Return the grade index of `head` alone, and a score that orders heads within a grade."""
        feature_set = FEATURE_SETS[self.feature_config.feature_set]
        values = [head.values]
        return self._predictor.predict(values).grade, feature_set.compute_ranking_score(values)

    def _find_abstain_reason(self, heads: Sequence[Head], prediction: Prediction) -> Message | None:
        qualities = [head.image_quality for head in heads]
        if self.model.source == "photo" and is_not_cork(qualities, self.model.camera):
            return NOT_CORK
        return (
            _get_head_abstain_reason(heads)
            or check_feature_bounds(self._predictor, heads, prediction)
            or (
                NEAR_BOUNDARY
                if prediction.is_confident and is_near_boundary(self._predictor, heads)
                else None
            )
        )


def detect_pieces(
    frames: Sequence[Frame],
    files: Sequence[str] = (),
    cameras: Sequence[str | None] = (),
    detections: Sequence[Detections] = (),
) -> Scene:
    """Return the pieces in two frames, one of each side, or in one frame that shows both heads.

    `files` and `cameras` give each frame's file name and EXIF camera, where it has them.
    `detections` are those of `frames`, if the caller has searched them already.
    """
    # Only a frame with more heads than the limit is refused before its layout is known.
    is_tray = True
    try:
        detections = detections or detect_frame_heads(frames, files)
        is_tray = any(map(is_tray_side, detections))
        if not is_tray:
            piece = _detect_single_piece(frames, detections, files, cameras)
            return Scene((piece,), frames=tuple(frames))
        tray = register_tray(frames, detections, files)
    except InputRejectedError as error:
        return Scene.from_error(error, frames, is_tray)

    def create_piece(cork: Cork) -> PieceResult:
        sides = zip_longest(frames, cork.circles, files, cameras)
        rois = tuple(
            HeadRoi(frame, circle, file, camera) for frame, circle, file, camera in sides if circle
        )
        status: PieceStatus = "refused" if cork.fault else "detected"
        return PieceResult(status, reason=cork.fault, cork=cork, rois=rois)

    return Scene(
        tuple(map(create_piece, tray.corks)), True, tray, tuple(frames), abstain_reason=tray.doubt
    )


def extract_features(
    scene: Scene, extractor: FeatureExtractor, transform: CameraTransform | None = None
) -> Scene:
    """Return `scene` with each detected piece measured through the camera transform `transform`.

    Reference corks in a tray get the status "reference". Their transform replaces `transform`.
    """
    pieces = [piece for piece in scene.pieces if piece.status == "detected"]
    rois = [piece.rois for piece in pieces]
    is_reference, transforms = [False] * len(pieces), [transform, transform]
    if scene.is_tray and pieces:
        rois = rectify_tray_rois(pieces)
        try:
            is_reference = find_reference_corks(rois, extractor.references)
        except InputRejectedError as error:
            return _replace_detected(scene, [piece.reject(error.message) for piece in pieces])
        transforms = [
            extractor.select_transform(list(compress(side, is_reference)), transform)
            for side in zip(*rois, strict=True)
        ]

    def measure_heads(piece: PieceResult, piece_rois: Sequence[HeadRoi]) -> PieceResult:
        try:
            # Callers draw and crop heads in the frames that they gave, not in rectified ones.
            heads = tuple(
                replace(
                    extractor.measure(roi, transform),
                    circle=original.circle,
                    photo_format=PhotoFormat.from_roi(original),
                )
                for roi, transform, original in zip(piece_rois, transforms, piece.rois, strict=True)
            )
        except InputRejectedError as error:
            # The fix for a single piece, moving it to the middle, does not suit a tray.
            is_out_of_view = scene.is_tray and error.message is CUT_OFF
            return piece.reject(OUT_OF_VIEW if is_out_of_view else error.message, error.file)
        return replace(piece, status="measured", heads=flag_print(heads))

    results = [
        replace(piece, status="reference", descriptors=())
        if skip
        else measure_heads(piece, piece_rois)
        for piece, piece_rois, skip in zip(pieces, rois, is_reference, strict=True)
    ]
    if scene.tray and results:
        nominal_um = extractor.feature_config.diameter_um
        results = measure_tray_sizes(results, nominal_um, extractor.pitch_um)
    return replace(_replace_detected(scene, results), transforms=tuple(filter(None, transforms)))


def grade_pieces(scene: Scene, grader: Grader, abstain_reason: Message | None = None) -> Scene:
    """Return `scene` with each measured piece graded. `abstain_reason` makes all of them unsure."""
    abstain_reason = abstain_reason or scene.abstain_reason or _find_common_abstain_reason(scene)
    scene = replace(scene, abstain_reason=abstain_reason).map_pieces(
        lambda piece: grader.predict(piece, abstain_reason) if piece.status == "measured" else piece
    )
    if scene.is_tray and not abstain_reason:
        observations = map(grader.observe_piece, scene.pieces)
        scene = hold_back(scene, grader, grader.batch_checker.check_tray(observations))
    return replace(scene, advice=find_advice(scene))


def hold_back(scene: Scene, grader: Grader, reason: Message | None) -> Scene:
    """Return the graded `scene` with its pieces unsure for `reason`, unless they have their own."""
    if reason is None:
        return scene
    return replace(scene, abstain_reason=scene.abstain_reason or reason).map_pieces(
        lambda piece: (
            grader.predict(piece, reason)
            if piece.status == "graded" or piece.is_ambiguous
            else piece
        )
    )


def describe_pieces(scene: Scene) -> Scene:
    """Return `scene` with the `descriptors` of its pieces, which need its frames."""
    return scene.map_pieces(_describe_piece)


def reject_untrusted(scene: Scene) -> Scene:
    """Return `scene` for use as samples: what grading would hold back as unsure is refused."""
    if scene.abstain_reason:
        return Scene.from_error(
            InputRejectedError(scene.abstain_reason), scene.frames, scene.is_tray
        )

    def check_piece(piece: PieceResult) -> PieceResult:
        for head, roi in zip(piece.heads, piece.rois, strict=False):
            if head.abstain_reason:
                return piece.reject(head.abstain_reason, roi.file)
        return piece

    return scene.map_pieces(check_piece)


def detect_head_rois(
    frames: Sequence[Frame], files: Sequence[str] = (), cameras: Sequence[str | None] = ()
) -> tuple[HeadRoi, HeadRoi]:
    """Return both heads of a single piece. Raises `InputRejectedError` for any other scene."""
    first, second = detect_pieces(frames, files, cameras).require_piece().rois
    return first, second


def measure_piece(frames: Sequence[Frame], feature_config: FeatureConfig) -> tuple[Head, ...]:
    """Return both measured heads of a single piece, or raise `InputRejectedError`."""
    return (
        extract_features(detect_pieces(frames), FeatureExtractor(feature_config))
        .require_piece()
        .heads
    )


def _detect_single_piece(
    frames: Sequence[Frame],
    detections: Sequence[Detections],
    files: Sequence[str],
    cameras: Sequence[str | None],
) -> PieceResult:
    rois, expected_count = [], 2 // len(frames)
    piece = PieceResult("detected", frames=tuple(frames))
    for frame, frame_detections, file, camera in zip_longest(frames, detections, files, cameras):
        if (head_count := len(frame_detections.heads)) == expected_count:
            rois += [HeadRoi(frame, circle, file, camera) for circle in frame_detections.heads]
        elif piece.status == "detected":
            reason = ONE_HEAD_ONLY if head_count < expected_count else MULTIPLE_HEADS
            piece = piece.reject(reason if head_count else NO_HEAD, file)
    # A refused piece keeps the descriptor of its good head, so that a later reading replaces it.
    descriptors = tuple(compute_descriptor(roi.frame, roi.circle) for roi in rois)
    if piece.status == "refused":
        return replace(piece, descriptors=descriptors)
    if compute_similarity_matrix(descriptors[:1], descriptors[1:])[0, 0] >= _SAME_PHOTO_SIMILARITY:
        return replace(piece.reject(SAME_HEAD_TWICE, rois[1].file), descriptors=descriptors[:1])
    return replace(piece, rois=tuple(rois), descriptors=descriptors)


def _describe_piece(piece: PieceResult) -> PieceResult:
    if piece.descriptors or piece.status == "reference":
        return piece
    descriptors = tuple(compute_descriptor(roi.frame, roi.circle) for roi in piece.rois)
    return replace(piece, descriptors=descriptors)


def rectify_tray_rois(pieces: Sequence[PieceResult]) -> list[tuple[HeadRoi, ...]]:
    """Return the circular heads of each of a tray's detected `pieces`, with their local optics."""
    sides = []
    for originals in zip(*(piece.rois for piece in pieces), strict=True):
        rois = list(map(_rectify_roi, originals))
        # Crops that were cut from a tray have lost their positions and their board.
        if all(piece.cork for piece in pieces):
            optics = estimate_local_optics(rois, [roi.circle for roi in originals])
            rois = [roi._replace(optics=local) for roi, local in zip(rois, optics, strict=True)]
        sides.append(rois)
    return list(zip(*sides, strict=True))


def _rectify_roi(roi: HeadRoi) -> HeadRoi:
    return HeadRoi(*rectify_head(roi.frame, roi.circle), roi.file, roi.camera)


def _replace_detected(scene: Scene, results: Sequence[PieceResult]) -> Scene:
    remaining = iter(results)
    return scene.map_pieces(lambda piece: next(remaining) if piece.status == "detected" else piece)


def _get_head_abstain_reason(heads: Sequence[Head]) -> Message | None:
    return next((head.abstain_reason for head in heads if head.abstain_reason), None)


def _find_common_abstain_reason(scene: Scene) -> Message | None:
    """One camera took all the corks, so a cause that many of them show holds for the rest too."""
    corks = [piece for piece in scene.pieces if piece.cork and not piece.cork.fault]
    counts = Counter(filter(None, (_get_head_abstain_reason(piece.heads) for piece in corks)))
    max_count = max(len(corks) // _COMMON_CAUSE_DIVISOR, _MAX_CHANCE_COUNT)
    return next((doubt for doubt, count in counts.most_common(1) if count > max_count), None)
