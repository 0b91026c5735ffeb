"""Every kernel in the project runs with bounds checks, and holds no floating-point instruction."""

import ast
import importlib
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numba.core.registry import CPUDispatcher

from cork_device.calibration.flat_field import UNITY_GAINS, FlatField, compute_cell_intensity
from cork_shared import trays, vision
from cork_shared.camera_normalization.correction import compute_corrected_features
from cork_shared.camera_normalization.local_optics import estimate_local_optics
from cork_shared.camera_normalization.statistics import compute_statistics_vector
from cork_shared.camera_normalization.transform import UNIT, CameraCorrection, CameraTransform
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.cork_index import CorkIndex, Reading
from cork_shared.trays.crop import crop_cork
from cork_shared.types import HeadRoi
from cork_shared.vision.detection.ellipse import fit_outline
from cork_shared.vision.detection.rectify import inscribe_circle, rectify_head
from cork_shared.vision.features.defect_detection import find_defects
from cork_shared.vision.features.print_detection import compute_print_score
from cork_shared.vision.jit.compiler import jit_kernel
from cork_shared.vision.jit.frames import to_pixel_array
from cork_shared.vision.quality.checks import is_blurred
from cork_shared.vision.quality.metrics import measure_material_cues
from cork_shared.vision.quality.tone import measure_tone_cues
from tests.support.paths import PROJECT_ROOT
from tests.support.scenes import DARK, Scene, make_circle, to_gray
from tests.support.trays import render_tray

FLOAT_INSTRUCTION = re.compile(
    r"= (fadd|fsub|fmul|fdiv|frem|fneg|fcmp|fpext|fptrunc|[su]itofp|fpto[su]i) "
)
STRONGEST_MATCH = CameraTransform(
    CameraCorrection(
        *(1024, 512, (tuple(range(-999, 9001, 500)),) * 3, 4500, 1024),
        flare=9000,
        pedestal=-900,
        axial_sharpening=2 * UNIT,
        diagonal_sharpening=-2 * UNIT,
    )
)


def test_kernels_stay_in_bounds_and_use_no_floating_point(tmp_path):
    """In a subprocess, since Numba reads NUMBA_BOUNDSCHECK at import."""
    result = subprocess.run(
        [sys.executable, "-m", "tests.shared.vision.test_kernel_audit"],
        cwd=PROJECT_ROOT,
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "CORK_CACHE": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def test_audit_rejects_a_kernel_that_never_ran():
    with pytest.raises(AssertionError, match=r"never called.*_propagate_matches"):
        check_kernels(find_kernels(), called=set())


def find_kernels():
    """From the source files, so that a module that nothing imports is included."""
    kernels = {}
    for root in (PROJECT_ROOT / name for name in ("shared", "device", "host")):
        for path in root.glob("cork_*/**/*.py"):
            source = path.read_text(encoding="utf-8")
            if jit_kernel.__module__ not in source:
                continue
            module_name = ".".join(path.relative_to(root).with_suffix("").parts)
            module = importlib.import_module(module_name)
            for node in ast.walk(ast.parse(source)):
                if jit_kernel.__name__ in map(ast.unparse, getattr(node, "decorator_list", ())):
                    kernels[f"{module_name}.{node.name}"] = getattr(module, node.name)
    return kernels


def record_calls(kernels):
    """Returns the set that each kernel joins when Python calls it."""
    called = set()

    class RecordingDispatcher(CPUDispatcher):
        def __call__(self, *arguments, **keywords):
            called.add(self)
            return super().__call__(*arguments, **keywords)

    for dispatcher in kernels.values():
        dispatcher.__class__ = RecordingDispatcher
    return called


def check_kernels(kernels, called):
    missing = sorted(name for name, dispatcher in kernels.items() if dispatcher not in called)
    assert not missing, f"never called by the audit: {missing}"
    for name, dispatcher in kernels.items():
        assert not dispatcher.stats.cache_hits, (
            f"{name} came from the cache and has no LLVM listing"
        )
        for listing in dispatcher.inspect_llvm().values():
            assert not FLOAT_INSTRUCTION.search(listing), f"{name} uses floating point"


def run_piece_kernels(rng):
    piece = Scene(size=(320, 240)).draw_head(150, 120, 90).draw_disk(130, 110, 9, DARK).render()
    for trial in range(300):
        top, left = rng.integers(0, 150, 2)
        frame = piece[top : top + rng.integers(1, 240), left : left + rng.integers(1, 320)]
        frame = [frame, to_gray(frame), rng.integers(0, 256, frame.shape, np.uint8)][trial % 3]
        anywhere = make_circle(*rng.uniform(-50, 250, 2), rng.uniform(1, 400))
        for head in (*vision.find_heads(frame), anywhere):
            measure_everything(frame, head)
    holed = Scene(size=(320, 240)).draw_head(150, 120, 90)
    frame = holed.draw_disk(130, 110, 12, tuple(holed.pixels[0, 0])).render()
    measure_everything(frame, make_circle(150, 120, 90))


def measure_everything(frame, head):
    vision.measure_head(frame, head, FeatureConfig("published"))
    vision.measure_head(frame, head, FeatureConfig("robust"))
    vision.measure_head(frame, head, FeatureConfig("robust"), frozenset())
    vision.unfit_reason(frame, head)
    vision.rim_sharpness(frame, head)
    # With this much noise no rim counts as sharp, so the face is always examined.
    is_blurred(to_pixel_array(frame), head, excess_noise=4096)
    vision.outline(frame, head)
    vision.likeness(frame, head, frame, head)
    vision.conditions(frame, head)
    _, standard = compute_corrected_features(
        HeadRoi(frame, head), FeatureConfig("robust"), STRONGEST_MATCH
    )
    measure_material_cues(standard.intensity, standard.downsampled)
    compute_print_score(standard.intensity, standard.smoothed)
    compute_statistics_vector(standard.channels)
    measure_tone_cues(standard.channels, standard.downsampled)
    find_defects(standard, head, 24_000, {})
    estimate_local_optics([HeadRoi(frame, head)], [head])


def run_tray_kernels(rng):
    """Whole trays, then crops whose edges cut through heads."""
    for frames in render_tray(empty=(7,)).frames, render_tray(tilt=20).frames:
        for cork in trays.find_tray(frames).corks:
            if not cork.fault:
                crop_cork(frames[0], cork.circles[0])
        for trial in range(12):
            top, left, height, width = (*rng.integers(0, 200, 2), *rng.integers(200, 600, 2))
            crops = [frame[top : top + height, left : left + width] for frame in frames]
            crops = [to_gray(crop) for crop in crops] if trial % 2 else crops
            try:
                trays.find_tray(crops)
            except InputRejectedError:
                continue
    for x, y in rng.integers(0, 200, (20, 2)).tolist():
        fit_outline(frames[0][:200, :200].copy(), (*make_circle(x, y, 60), 900, -700))
        rectify_head(frames[0][:200, :200], inscribe_circle((*make_circle(x, y, 60), 900, -700)))


def run_rig_kernels(rng):
    for shape in (480, 640, 3), (243, 325, 3):
        frame = rng.integers(0, 256, shape, np.uint8)
        compute_cell_intensity(FlatField(UNITY_GAINS).apply(frame), 32)


def run_index_kernels(rng):
    index = CorkIndex()
    readings = [Reading(rng.bytes(512)) for _ in range(3)] * 20
    for cork_id, reading in enumerate(readings):
        index.add(cork_id, reading)
    assert all(index.find_matches(readings))


def run_audit():
    kernels, rng = find_kernels(), np.random.default_rng(0)
    called = record_calls(kernels)
    run_rig_kernels(rng)
    run_index_kernels(rng)
    run_piece_kernels(rng)
    run_tray_kernels(rng)
    check_kernels(kernels, called)


if __name__ == "__main__":
    run_audit()
