"""Camera distortions, written independently of the code under test, and a model to test them on."""

from functools import cache, partial

import numpy as np
from PIL import Image
from scipy import ndimage

from cork_host.dataset.feature_table import FeatureTable
from cork_host.synthetic import Camera, make_piece
from cork_host.training.fit import TrainingConfig
from cork_host.training.train import fit_model
from cork_shared.camera_normalization.references import learn_references
from cork_shared.camera_normalization.training_camera import fit_training_camera
from cork_shared.core.inputs import FeatureConfig
from cork_shared.feature_registry import ROBUST
from cork_shared.pipeline import Grader, detect_head_rois, measure_piece
from cork_shared.types import PIXEL

GRADE_COUNT, FEATURE_CONFIG = 5, FeatureConfig("robust")
REFERENCES = {f"cork {n}": (n % GRADE_COUNT, 500 + n) for n in range(6)}
NEW_PIECES = [(seed % GRADE_COUNT, seed) for seed in range(200, 215)]
render_piece = cache(
    partial(make_piece, grades=GRADE_COUNT, size=(320, 310), camera=Camera(fill=0.8))
)


def _in_linear_space(distort):
    return lambda levels: np.clip(distort(levels**2.2), 0, 1) ** (1 / 2.2)


def _smooth(levels, sigma):
    return ndimage.gaussian_filter(levels, (sigma, sigma, 0))


def make_blur(sigma):
    return _in_linear_space(lambda light: _smooth(light, sigma))


def make_flare(fraction):
    return _in_linear_space(lambda light: light + fraction)


def make_tint(red, blue):
    return _in_linear_space(lambda light: light * (red, 1, blue))


def make_sharpening(amount):
    return lambda levels: levels + amount * (levels - _smooth(levels, 1.3))


def make_contrast_curve(amount):
    return lambda levels: levels + amount * (3 * levels**2 - 2 * levels**3 - levels)


def make_saturation(amount):
    def distort(levels):
        gray = levels @ (0.3, 0.59, 0.11)
        return gray[..., None] + amount * (levels - gray[..., None])

    return distort


def make_vignette(loss):
    def distort(light):
        y, x = np.ogrid[-1 : 1 : len(light) * 1j, -1 : 1 : light.shape[1] * 1j]
        return light * (1 - loss * (x * x + y * y))[..., None]

    return _in_linear_space(distort)


def make_downscale(scale):
    return lambda levels: ndimage.zoom(make_blur(0.5 / scale)(levels), (scale, scale, 1), order=1)


def quantize_palette(levels):
    return np.array(Image.fromarray(_to_uint8(levels)).quantize(128).convert("RGB")) / 255


def _to_uint8(levels):
    return np.clip(255 * levels + 0.5, 0, 255).astype(np.uint8)


def apply_distortions(frames, *distortions):
    """Return `frames` with the `distortions` applied in order."""
    distorted = []
    for frame in frames:
        levels = frame / np.float32(255)
        for distort in distortions:
            levels = distort(levels)
        distorted.append(_to_uint8(levels))
    return distorted


def compute_distance_mm(view, x=0.0, y=0.0):
    """Return each pixel's distance in mm from (`x`, `y`), given in mm from the head's center."""
    rows, columns = np.indices(view.frame.shape[:2]) * PIXEL
    scale = 12 / view.circle.radius
    return np.hypot((columns - view.circle.x) * scale - x, (rows - view.circle.y) * scale - y)


def detect_reference_heads(*distortions):
    """Return the reference corks' heads, at another rotation and illumination than in training."""
    pieces = [render_piece(*piece, showing=1) for piece in REFERENCES.values()]
    return [
        view
        for frames in pieces
        for view in detect_head_rois(apply_distortions(frames, *distortions))
    ]


@cache
def _measure_training_set():
    labels = np.arange(GRADE_COUNT).repeat(8)
    pieces = [
        measure_piece(render_piece(g, n), FEATURE_CONFIG) for n, g in enumerate(labels.tolist())
    ]
    return labels, pieces


def get_training_image_quality():
    return [head.image_quality for heads in _measure_training_set()[1] for head in heads]


@cache
def train_reference_model(cameras=()):
    labels, pieces = _measure_training_set()
    values = [[[h.values[f.name] for f in ROBUST.features] for h in heads] for heads in pieces]
    references = {
        name: detect_head_rois(render_piece(*piece)) for name, piece in REFERENCES.items()
    }
    camera = fit_training_camera(
        get_training_image_quality(), cameras, learn_references(references, FEATURE_CONFIG)
    )
    examples = FeatureTable.create(ROBUST, "ABCDE", labels, np.array(values, np.int64))
    return fit_model(examples, FEATURE_CONFIG, TrainingConfig(), b"", camera=camera).model


def make_reference_grader(cameras=()):
    return Grader(train_reference_model(cameras))
