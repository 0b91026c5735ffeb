"""Loads or compiles the kernels before they are needed, by running each stage on the test card."""

import subprocess
import sys
import threading
from collections.abc import Callable
from importlib import import_module

import numpy as np
from numba.core import event

from cork_shared import vision
from cork_shared.camera_normalization.correction import apply_correction, resample_roi
from cork_shared.camera_normalization.fit import fit_camera_transform
from cork_shared.camera_normalization.local_optics import estimate_local_optics
from cork_shared.camera_normalization.references import learn_references
from cork_shared.camera_normalization.transform import MIN_REFERENCE_COUNT, CameraCorrection
from cork_shared.core.inputs import FeatureConfig
from cork_shared.cork_index import CorkIndex, Reading
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.pipeline import FeatureExtractor, detect_head_rois, detect_pieces, extract_features
from cork_shared.preview import encode_thumbnails
from cork_shared.testcard import draw_test_card
from cork_shared.types import Frame
from cork_shared.vision.detection.ellipse import fit_outline

# A sample must serve whichever of these is trained on later.
PHOTO_FEATURE_SETS = tuple(
    name for name, features in FEATURE_SETS.items() if features.source == "photo"
)


# A tray of test cards, with one place left empty so that its sides can be paired.
_PLACES = np.array([[0, 1, 1, 1], [1, 1, 1, 1], [1, 1, 1, 1]], np.uint8)


def make_head_pair(frame: Frame) -> tuple[Frame, Frame]:
    """The same photo twice would be refused, so the second head is the first in a mirror."""
    return frame, frame[:, ::-1].copy()


def warm_up_pieces(*feature_sets: str) -> None:
    frames = make_head_pair(draw_test_card())
    scene = detect_pieces(frames)
    views = scene.piece.rois
    CorkIndex[int]().find_matches([Reading(b"".join(scene.piece.descriptors))])
    for recipe in map(FeatureConfig, feature_sets):
        encode_thumbnails(extract_features(scene, FeatureExtractor(recipe)).piece, recipe)
        vision.measure_head(views[0].frame, views[0].circle, recipe)
    vision.rim_sharpness(views[0].frame, views[0].circle)
    # With no feature measured, the search for defects skips none of its kernels.
    vision.measure_head(views[0].frame, views[0].circle, FeatureConfig("robust"), frozenset())


def warm_up_normalization(feature_set: str) -> None:
    views, recipe = detect_head_rois(make_head_pair(draw_test_card())), FeatureConfig(feature_set)
    apply_correction(resample_roi(views[0]), CameraCorrection(flare=1))
    estimate_local_optics(views, [view.circle for view in views])
    references = learn_references({"test card": views}, recipe)
    fit_camera_transform(references * MIN_REFERENCE_COUNT, views, recipe)


def warm_up_trays() -> None:
    card = draw_test_card()[:, 35:291]
    empty = np.broadcast_to(card[0, 0], card.shape)
    board = np.vstack([np.hstack([card if full else empty for full in row]) for row in _PLACES])
    frames = make_head_pair(board)
    fit_outline(frames[0], (*vision.find_heads(card.copy())[0], 0, 0))
    detect_pieces(frames)


class _CacheMissError(Exception):
    pass


class _NoCompiling(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self._thread = threading.current_thread()

    def on_start(self, _: object) -> None:
        if threading.current_thread() is self._thread:
            raise _CacheMissError

    def on_end(self, _: object) -> None:
        pass


def load_kernels(*feature_sets: str) -> None:
    precompile_in_subprocess(warm_up_pieces, *feature_sets)


def precompile_in_subprocess(exercise: Callable[..., object], *arguments: str) -> None:
    """Call a module's function. If that needs the compiler, another process calls it first."""
    try:
        with event.install_listener("numba:compile", _NoCompiling()):
            exercise(*arguments)
    except _CacheMissError:
        command = [sys.executable, "-m", __name__, exercise.__module__, exercise.__name__]
        subprocess.run([*command, *arguments], stdout=subprocess.DEVNULL, check=False)
        # Should that have failed, or found no folder to write to, this compiles them here.
        exercise(*arguments)


if __name__ == "__main__":
    getattr(import_module(sys.argv[1]), sys.argv[2])(*sys.argv[3:])
