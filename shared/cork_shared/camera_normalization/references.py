"""Learns the reference corks, identifies them among other heads, and selects those to fit on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cork_shared import vision
from cork_shared.camera_normalization.correction import (
    apply_correction,
    is_blur_correctable,
    localize_correction,
    measure_roi,
    resample_roi,
    subtract_offsets,
)
from cork_shared.camera_normalization.numerics import compute_median
from cork_shared.camera_normalization.statistics import STATISTICS_LENGTH, compute_statistics_vector
from cork_shared.camera_normalization.training_camera import encode_image_quality
from cork_shared.camera_normalization.transform import UNIT, CameraCorrection, CameraTransform
from cork_shared.core.errors import CorkError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import MAX_REFERENCES, ReferenceCork, ReferenceHead
from cork_shared.core.serialization import MAX_TEXT_BYTES, make_damage_error
from cork_shared.types import HeadRoi, ImageQuality
from cork_shared.vision.jit.integer_math import IntArray
from cork_shared.vision.quality import zernike
from cork_shared.vision.quality.checks import BLURRED
from cork_shared.vision.quality.descriptor import (
    DESCRIPTOR_BYTES,
    SAME_HEAD,
    compute_descriptor,
    compute_similarity_matrix,
)

# The little-endian element types of the arrays in a model file.
_MOMENT_DTYPE, _STATISTICS_DTYPE = np.dtype("<i2"), np.dtype("<i4")
# A reference in a tray is learned with the median flare and blur of its photo, wherever it stands.
_LEARNING_TRANSFORM = CameraTransform(CameraCorrection(flare_gain=UNIT), is_local=True)


class ReferenceMatch(NamedTuple):
    """The reference head that an image shows."""

    reference: ReferenceCork
    # The index of the reference's head, 0 or 1.
    side: int
    # In thousandths.
    similarity: int


def learn_references(
    pieces: Mapping[str, Sequence[HeadRoi]], feature_config: FeatureConfig
) -> list[ReferenceCork]:
    """Return a reference for the two heads of each named piece.

    Of duplicates, the first is kept.
    """
    references: list[ReferenceCork] = []
    for name, rois in pieces.items():
        if any(identify_references(references, rois)):
            continue
        if len(references) == MAX_REFERENCES:
            raise CorkError(
                Message(
                    "there are more than {count} reference corks; keep about seven, one of each "
                    "grade",
                    count=MAX_REFERENCES,
                )
            )
        references.append(
            ReferenceCork(
                _sanitize_name(name), [_measure_reference_head(roi, feature_config) for roi in rois]
            )
        )
    return references


def identify_references(
    references: Sequence[ReferenceCork], rois: Sequence[HeadRoi]
) -> list[ReferenceMatch | None]:
    """Return for each of `rois` the reference head that it shows, or `None`."""
    if not references or not rois:
        return [None] * len(rois)
    heads = [head for reference in references for head in reference.heads]
    if _has_descriptors(references):
        queries = [compute_descriptor(roi.frame, roi.circle) for roi in rois]
        similarities = compute_similarity_matrix(queries, [head.descriptor for head in heads])
        min_similarity = SAME_HEAD
    else:
        moments = [zernike.compute_moments(roi.frame, roi.circle) for roi in rois]
        similarities = zernike.correlate_moments(moments, list(map(_decode_moments, heads)))
        min_similarity = zernike.MIN_MOMENT_CORRELATION
    return [
        ReferenceMatch(references[best_index // 2], best_index % 2, similarity)
        if similarity >= min_similarity
        else None
        for best_index, similarity in zip(
            similarities.argmax(axis=1).tolist(), similarities.max(axis=1).tolist(), strict=True
        )
    ]


def check_references(references: Sequence[ReferenceCork]) -> None:
    """Raise `ModelError` if an array has the wrong size, which the core cannot check."""
    for reference in references:
        for head in reference.heads:
            if not _has_descriptors(references):
                _decode_moments(head)
            get_training_statistics(head)


def _sanitize_name(name: str) -> str:
    """Return `name` as a model can store it: valid UTF-8, cut to the maximum text length."""
    return name.encode(errors="replace")[-MAX_TEXT_BYTES:].decode(errors="ignore")


def _measure_reference_head(roi: HeadRoi, feature_config: FeatureConfig) -> ReferenceHead:
    descriptor = compute_descriptor(roi.frame, roi.circle)
    transform = _LEARNING_TRANSFORM if roi.optics else CameraTransform()
    correction = localize_correction(transform.correction, roi.optics)
    vector = compute_statistics_vector(apply_correction(resample_roi(roi), correction))
    statistics = vector.astype(_STATISTICS_DTYPE).tobytes()
    head = measure_roi(roi, feature_config, transform)
    return ReferenceHead(
        descriptor, statistics, encode_image_quality(head.image_quality), head.values
    )


def _has_descriptors(references: Sequence[ReferenceCork]) -> bool:
    """Return False for the references of model format 2, which hold Zernike moments instead."""
    heads = (head for reference in references for head in reference.heads)
    return all(len(head.descriptor) == DESCRIPTOR_BYTES for head in heads)


def _decode_moments(head: ReferenceHead) -> zernike.MomentVector:
    moments = _decode_array(head.descriptor, _MOMENT_DTYPE, zernike.MOMENT_VECTOR_LENGTH)
    return moments.astype(np.int16)


def get_training_statistics(head: ReferenceHead) -> IntArray:
    return _decode_array(head.statistics, _STATISTICS_DTYPE, STATISTICS_LENGTH)


def _decode_array(data: bytes, dtype: np.dtype[np.integer], count: int) -> IntArray:
    if len(data) != count * dtype.itemsize:
        raise make_damage_error("a reference cork has the wrong size")
    return np.frombuffer(data, dtype).astype(np.int64)


class HeadCorrespondence(NamedTuple):
    """One head of a reference cork, in the current image and as the model stores it."""

    name: str
    roi: HeadRoi
    image_quality: ImageQuality
    reference_head: ReferenceHead


def select_correspondences(
    references: Sequence[ReferenceCork],
    rois: Sequence[HeadRoi],
    identifications: Sequence[ReferenceMatch | None],
) -> tuple[list[HeadCorrespondence], dict[str, Message]]:
    """Return the heads to fit on, in the model's order, and a message for each excluded cork."""
    identified = [(match, roi) for match, roi in zip(identifications, rois, strict=True) if match]
    identified.sort(key=lambda pair: pair[0].similarity)
    best_rois = {(match.reference.name, match.side): roi for match, roi in identified}
    # A tray shows one head of each cork. Otherwise, a head that is not identified has changed.
    shows_both_heads = len(best_rois) > len({name for name, _ in best_rois})
    has_unknown_heads = shows_both_heads and not all(identifications)
    qualities = {key: vision.conditions(roi.frame, roi.circle) for key, roi in best_rois.items()}
    spills = [quality.spill for quality in qualities.values() if quality.spill is not None]
    shared_offsets = {"spill": compute_median(spills)} if spills else {}
    pairs, exclusions = [], {}
    for reference in references:
        name = reference.name
        heads = [
            HeadCorrespondence(name, best_rois[name, side], qualities[name, side], head)
            for side, head in enumerate(reference.heads)
            if (name, side) in best_rois
        ]
        if not heads:
            exclusions[name] = _make_missing_message(name)
        elif len(heads) == 1 and has_unknown_heads:
            exclusions[name] = make_changed_message(name)
        elif any(_fails_quality_check(head, shared_offsets) for head in heads):
            exclusions[name] = _make_poor_image_message(name)
        else:
            pairs += heads
    return pairs, exclusions


def _fails_quality_check(pair: HeadCorrespondence, shared_offsets: dict[str, int]) -> bool:
    """Return whether the image is rejected, ignoring the blur that all references share."""
    image_quality = subtract_offsets(pair.image_quality, shared_offsets)
    reason = vision.unfit_reason(pair.roi.frame, pair.roi.circle, image_quality)
    if reason is BLURRED:
        return not is_blur_correctable(pair.roi, pair.image_quality)
    return reason is not None


def iter_unknown_head_messages(
    rois: Sequence[HeadRoi], identifications: Sequence[ReferenceMatch | None]
) -> Iterator[Message]:
    """Yield one message for each file that shows a head of no reference cork."""
    files = dict.fromkeys(
        roi.file for roi, match in zip(rois, identifications, strict=True) if not match
    )
    for file in files:
        if file:
            yield Message(
                "{file} shows a head that is not on any reference cork",
                id="reference.unknown_head_in_file",
                file=file,
            )
        else:
            yield Message(
                "a head was shown that is not on any reference cork", id="reference.unknown_head"
            )


def _make_missing_message(name: str) -> Message:
    return Message(
        "reference cork {name} is missing, swapped or badly damaged, and was left out; "
        "find it, or teach a new one",
        id="reference.missing",
        name=name,
    )


def make_changed_message(name: str, is_in_tray: bool = False) -> Message:
    """In a tray, a shadow's edge or a misplaced circle has the same effect as a chip."""
    if is_in_tray:
        return Message(
            "reference cork {name} did not match in this photo, and was left out; "
            "if this happens in every tray, clean it or teach a new one",
            id="reference.unmatched_in_tray",
            name=name,
        )
    return Message(
        "reference cork {name} looks chipped or dirty, and was left out; "
        "if this happens again, clean it or teach a new one",
        id="reference.changed",
        name=name,
    )


def _make_poor_image_message(name: str) -> Message:
    return Message(
        "reference cork {name} is blurred, cut off or badly lit, and was left out; show it again",
        id="reference.poor_image",
        name=name,
    )
