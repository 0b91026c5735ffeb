"""Measures a tray's first side while the tray is being turned."""

from collections.abc import Hashable, Sequence

from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.core.model import Model
from cork_shared.pipeline import Grader, extract_features
from cork_shared.scene import Cork, PieceResult, Scene
from cork_shared.types import Head, HeadRoi

_KEY_SAMPLES_PER_AXIS = 16


class PrefetchingGrader(Grader):
    """Gives the results of `Grader`, and reuses those of the heads last passed to `prefetch`."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._heads: dict[Hashable, tuple[CameraTransform | None, Head]] = {}
        self._transforms: dict[frozenset[Hashable], CameraTransform] = {}

    def prefetch(self, rois: Sequence[HeadRoi]) -> None:
        """Run the pipeline on a tray that shows `rois` on both sides, to fill the caches."""
        self._heads, self._transforms = {}, {}
        pieces = tuple(
            PieceResult("detected", cork=Cork("", (roi.circle,) * 2, roi.circle), rois=(roi, roi))
            for roi in rois
        )
        extract_features(Scene(pieces, is_tray=True, frames=(rois[0].frame,) * 2), self)

    def fit_transform(self, rois: Sequence[HeadRoi]) -> CameraTransform:
        if (key := frozenset(map(_get_cache_key, rois))) not in self._transforms:
            self._transforms[key] = super().fit_transform(rois)
        return self._transforms[key]

    def measure(self, roi: HeadRoi, transform: CameraTransform | None = None) -> Head:
        entry = self._heads.get(key := _get_cache_key(roi))
        if not entry or entry[0] is not transform:
            entry = self._heads[key] = transform, super().measure(roi, transform)
        return entry[1]


def _get_cache_key(roi: HeadRoi) -> Hashable:
    """A rectified head has a frame of its own, in which its circle does not identify it."""
    step = max(len(roi.frame) // _KEY_SAMPLES_PER_AXIS, 1)
    return roi[1:], roi.frame[::step, ::step].tobytes()
