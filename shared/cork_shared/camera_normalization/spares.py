"""Spare reference corks, which are learned from a tray that other references have normalized."""

from collections.abc import Mapping, Sequence

from msgspec import structs

from cork_shared.camera_normalization.correction import apply_correction, measure_roi, resample_roi
from cork_shared.camera_normalization.fit import fit_camera_transform
from cork_shared.camera_normalization.references import (
    identify_references,
    learn_references,
)
from cork_shared.camera_normalization.statistics import compute_statistics_vector
from cork_shared.camera_normalization.training_camera import (
    SPARE_TAG,
    count_set_size,
    encode_image_quality,
)
from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import ReferenceCork
from cork_shared.types import HeadRoi

# A spare passes its tray's error on to every later tray. This limits the references' mean error in
# darkness after normalization, in thousandths.
_MAX_DARKNESS_ERROR = 25

POOR_SPARE_TRAY = Message(
    "this tray is not matched well enough to take spares from; stand at least three reference "
    "corks in it, and photograph it again, sharp and evenly lit",
    id="reference.poor_spare_tray",
)


def learn_spares(
    references: Sequence[ReferenceCork],
    corks: Mapping[str, Sequence[HeadRoi]],
    feature_config: FeatureConfig,
) -> list[ReferenceCork]:
    """Return those of one tray's named `corks` that are not `references`, as spares.

    They are stored as the training camera would have seen them. Raises `InputRejectedError` unless
    the references among `corks` normalize both photos well.
    """
    known = {name for name, rois in corks.items() if any(identify_references(references, rois))}
    transforms = [
        _fit_side(references, [corks[name][side] for name in sorted(known)], feature_config)
        for side in range(2)
    ]
    new_corks = {name: rois for name, rois in corks.items() if name not in known}
    spares = learn_references(new_corks, feature_config)
    for spare in spares:
        spare.heads[0].extensions[SPARE_TAG] = b""
        for head, roi, transform in zip(spare.heads, corks[spare.name], transforms, strict=True):
            measured = measure_roi(roi, feature_config, transform)
            patch = apply_correction(resample_roi(roi), transform.correction)
            head.statistics = compute_statistics_vector(patch).astype("<i4").tobytes()
            head.image_quality = encode_image_quality(measured.image_quality)
            head.values = measured.values
    return spares


def ignore_replaced_references(
    transform: CameraTransform, references: Sequence[ReferenceCork]
) -> CameraTransform:
    """Return `transform` without its messages on missing corks, if a complete set was shown."""
    messages = [item for item in transform.exclusion_messages if item.id != "reference.missing"]
    missing_count = len(transform.exclusion_messages) - len(messages)
    if len(references) - missing_count < count_set_size(references):
        return transform
    return structs.replace(transform, exclusion_messages=tuple(messages))


def _fit_side(
    references: Sequence[ReferenceCork], rois: Sequence[HeadRoi], feature_config: FeatureConfig
) -> CameraTransform:
    transform = fit_camera_transform(references, rois, feature_config)
    if not transform.passed:
        raise InputRejectedError(POOR_SPARE_TRAY)
    error = total = 0
    for roi, match in zip(rois, identify_references(references, rois), strict=True):
        if match and match.reference.name in transform.used_references:
            expected = match.reference.heads[match.side].values.get("darkness", 0)
            observed = measure_roi(roi, feature_config, transform).values.get("darkness", 0)
            error, total = error + abs(observed - expected), total + expected
    if 1000 * error > _MAX_DARKNESS_ERROR * total:
        raise InputRejectedError(POOR_SPARE_TRAY)
    return transform
