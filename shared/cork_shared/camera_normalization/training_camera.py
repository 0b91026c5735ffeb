"""What a model stores about its training camera, and whether training had only one."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from cork_shared.core.message import Message
from cork_shared.core.model import MAX_CAMERAS, ReferenceCork, TrainingCamera
from cork_shared.types import ImageQuality

# Noise is compared with fixed limits, so a model does not store it.
STORED_METRIC_NAMES = tuple(name for name in ImageQuality._fields if name != "noise")
_NULLABLE_METRIC_NAMES = ("softness", "crispness")


# Extensions of a reference cork's first head: a flag, and the name of a numbered cork's photos.
SPARE_TAG, SOURCE_TAG = "spare", "source"


def is_spare(reference: ReferenceCork) -> bool:
    return SPARE_TAG in reference.heads[0].extensions


def count_set_size(references: Sequence[ReferenceCork]) -> int:
    """Return how many corks make a complete set. Any spare may stand in for any other cork."""
    return sum(not is_spare(reference) for reference in references)


def get_source_name(reference: ReferenceCork) -> str:
    """Return the name of the photos that `reference` was learned from."""
    return (
        reference.heads[0].extensions.get(SOURCE_TAG, b"").decode(errors="replace")
        or reference.name
    )


def encode_image_quality(image_quality: ImageQuality) -> dict[str, int]:
    """Return `image_quality` as a model file's named integers.

    The format has no null. It writes 0 for a softness or a crispness that was not measurable, and
    then the spill is meaningless too. No other code may rely on that encoding.
    """
    stored = {}
    for name in STORED_METRIC_NAMES:
        value = getattr(image_quality, name)
        if value == 0 and name in _NULLABLE_METRIC_NAMES:
            value = 1
        stored[name] = 0 if value is None else value
    return stored


def decode_image_quality(stored: Mapping[str, int]) -> ImageQuality:
    """Return the metrics that `encode_image_quality` stored."""
    image_quality = ImageQuality(
        **{name: stored[name] for name in STORED_METRIC_NAMES if name in stored}
    )
    if image_quality.softness == 0:
        image_quality = image_quality._replace(softness=None, spill=None)
    if image_quality.crispness == 0:
        image_quality = image_quality._replace(crispness=None)
    return image_quality


# Two groups of samples are from different cameras if a metric differs by this much between them,
# and also by `_MIN_SEPARATION` standard deviations. Splitting one uniform group gives up to 3.5.
_MIN_GROUP_GAPS = {"spill": 40, "saturation": 100, "backdrop": 64, "colours": 400}
_MIN_SEPARATION = 4.5
_MIN_GROUP_SIZE = 6
# One head in this many is dropped from each end of a metric's range, as a possible outlier.
_HEADS_PER_TRIMMED = 50

MIXED_SETUPS = Message(
    "the samples seem to come from different cameras or setups, which blurs the grades; "
    "teach with one camera, or in trays with reference corks",
    id="training.mixed_setups",
)


def fit_training_camera(
    image_qualities: Sequence[ImageQuality],
    cameras: Iterable[str | None],
    references: Sequence[ReferenceCork],
) -> TrainingCamera:
    """Return the training camera, from the training heads' metrics and their EXIF camera names."""
    names = sorted(set(filter(None, cameras)))[:MAX_CAMERAS]
    return TrainingCamera(names, _compute_quality_ranges(image_qualities), list(references))


def _compute_quality_ranges(image_qualities: Sequence[ImageQuality]) -> list[dict[str, int]]:
    """Return the low, median and high values of each metric that most heads could measure."""
    low, median, high = {}, {}, {}
    for name in STORED_METRIC_NAMES:
        values = sorted(
            value for head in image_qualities if (value := getattr(head, name)) is not None
        )
        if 2 * len(values) >= len(image_qualities):
            trim_count = len(values) // _HEADS_PER_TRIMMED
            low[name], high[name] = values[trim_count], values[-1 - trim_count]
            median[name] = values[len(values) // 2]
    return [encode_image_quality(ImageQuality(**bound)) for bound in (low, median, high)]


def detect_mixed_cameras(
    image_qualities: Sequence[ImageQuality], cameras: Iterable[str | None]
) -> Message | None:
    """Return a warning if the samples seem to come from several cameras, or `None`.

    `image_qualities` holds the two heads of each piece in turn.
    """
    names = sorted(set(filter(None, cameras)))
    if len(names) > 1:
        return Message(
            "the samples come from different cameras ({cameras}), which blurs the grades; "
            "teach with one camera, or in trays with reference corks",
            id="training.mixed_cameras",
            cameras=", ".join(names),
        )
    for name, gap in _MIN_GROUP_GAPS.items():
        # NumPy converts `None` to NaN.
        values = np.array([getattr(head, name) for head in image_qualities], np.float64)
        piece_means = values[: len(values) // 2 * 2].reshape(-1, 2).mean(axis=1)
        if _has_two_groups(piece_means[~np.isnan(piece_means)], gap):
            return MIXED_SETUPS
    return None


def _has_two_groups(values: NDArray[np.float64], min_gap: int) -> bool:
    """Return whether `values` is bimodal, trying each split with 5% or more on both sides."""
    count, min_size = len(values), max(len(values) // 20, _MIN_GROUP_SIZE)
    if count < 3 * min_size:
        return False
    values = np.sort(values) - values.mean()
    lower_counts = np.arange(min_size, count - min_size + 1)
    sums = np.cumsum(values)[lower_counts - 1]
    gaps = -sums / lower_counts - sums / (count - lower_counts)
    within_variances = values.var() - gaps**2 * lower_counts * (count - lower_counts) / count**2
    return bool(np.any((gaps > min_gap) & (gaps**2 > _MIN_SEPARATION**2 * within_variances)))
