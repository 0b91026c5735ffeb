"""Feeds pieces through the simulated bench, and counts the grades that each drift changes.

python -m tools.simulate_drift DATASET MODEL...   (640x480 frames, heads of one true size)
"""

import argparse
from pathlib import Path

import numpy as np

from cork_device.simulation.hardware import SimulatedBench
from cork_device.simulation.optics import normalize_brightness
from cork_shared.core.model import load_model
from cork_shared.photos.discovery import find_pieces, read_frames
from cork_shared.pipeline import Grader, detect_head_rois

FAULTS = {
    "flare 0.1%": {"flare": 0.001},
    "flare 0.3%": {"flare": 0.003},
    "flare 1%": {"flare": 0.01},
    "blur 0.4 px": {"blur_px": 0.4},
    "blur 0.6 px": {"blur_px": 0.6},
    "blur 0.9 px": {"blur_px": 0.9},
    "flare 0.5% and blur 0.6 px": {"flare": 0.005, "blur_px": 0.6},
    "light -10%": {"lamp": 0.9},
    "light -40%": {"lamp": 0.6},
    "light +20%": {"lamp": 1.2},
    "speck 1.5 mm": {"mark": (350, 200, 8, 0.9)},
    "smear 5 mm": {"mark": (350, 200, 28, 0.4)},
}


def read_pieces(directory, step, steady):
    pieces = map(read_frames, find_pieces([directory])[::step])
    return [list(map(normalize_brightness, piece)) if steady else piece for piece in pieces]


def fit_camera_transform(grader, calibration, references):
    """The rig's match, from the reference corks as the sound bench shows them."""
    if not (references and grader.model.references):
        return None
    bench = SimulatedBench(calibration)
    captures = [bench.feed_piece(*piece) for piece in references]
    return grader.fit_transform(
        [roi for capture in captures for roi in detect_head_rois(capture.frames)]
    )


def grade_capture(grader, transform, capture):
    """The grade, and whether the piece is held back for anything but a close call."""
    if capture is None or capture.rejection:
        return -1, True
    abstain_reason = capture.abstain_reason or (
        None if grader.model.camera else capture.defocus_warning
    )
    piece_result = grader.grade(
        capture.frames, transform=transform, abstain_reason=abstain_reason
    ).piece
    if piece_result.status == "refused":
        return -1, True
    return (
        piece_result.grade_index,
        piece_result.status == "unsure" and not piece_result.is_ambiguous,
    )


def simulate_fault(calibration, pieces, graders, fault):
    """The fault comes on at once, before the first piece. Gives grades and held, by model."""
    bench = SimulatedBench(calibration)
    bench.set_optics(**fault)
    captures = (bench.feed_piece(*piece) for piece in pieces)
    outcomes = np.array(
        [
            [grade_capture(grader, transform, capture) for grader, transform in graders]
            for capture in captures
        ]
    )
    return outcomes[..., 0], outcomes[..., 1] > 0


def print_rates(name, changed, held):
    rates = zip((changed & ~held).mean(axis=0), held.mean(axis=0), strict=True)
    print(
        name,
        *(f"{changed_rate:.1%}, {held_rate:.1%}" for changed_rate, held_rate in rates),
        sep=" | ",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth piece")
    parser.add_argument("--reference", help="the reference corks, to check the rig with first")
    parser.add_argument("--unsteady", action="store_true", help="keep each photo's own light")
    parser.add_argument("--only", default="", help="only the faults whose names start so")
    arguments = parser.parse_args()
    pieces = read_pieces(arguments.dataset, arguments.every, not arguments.unsteady)
    references = read_pieces(arguments.reference, 1, True) if arguments.reference else []
    calibration = SimulatedBench().calibrate(pieces[0][0])
    graders = [Grader(load_model(model.read_bytes())) for model in arguments.models]
    graders = [
        (grader, fit_camera_transform(grader, calibration, references)) for grader in graders
    ]

    print(f"{len(pieces)} pieces | for each model: changed and not held back, held back")
    true_grades, held = simulate_fault(calibration, pieces, graders, {})
    print_rates("none", np.zeros_like(held), held)
    for name, fault in FAULTS.items():
        if name.startswith(arguments.only):
            grades, held = simulate_fault(calibration, pieces, graders, fault)
            print_rates(name, grades != true_grades, held)


if __name__ == "__main__":
    main()
