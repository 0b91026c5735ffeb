"""Prints every integer on the way from pixels to grade, for comparing two machines.

every_integer.py make FOLDER    writes synthetic photos and models (needs the laptop's libraries)
every_integer.py print FOLDER   needs only the rig's
"""

import platform
import sys
import zlib
from pathlib import Path

import numpy as np

from cork_device.calibration.file_format import decode_calibration
from cork_device.calibration.flat_field import FlatField
from cork_device.storage.active_product import open_network
from cork_shared import vision
from cork_shared.core.model import load_model
from cork_shared.photos.discovery import find_pieces, read_frames
from cork_shared.pipeline import Grader, detect_head_rois

CALIBRATION = Path(__file__).parents[1] / "tests/support/frozen/version-1.calibration"
MODELS = [
    ("published", "scaled"),
    ("published", "neural"),
    ("robust", "ordinal"),
    ("robust", "neural"),
]


def write_inputs(directory):
    from cork_host.cli.verbs import cork
    from cork_host.synthetic import write_dataset
    from cork_host.synthetic.trays import make_tray, write_tray

    training_set = write_dataset(directory / "taught", 6, seed=1, size=(320, 240))
    write_dataset(directory / "shown/stoppers", 3, seed=2)
    write_dataset(directory / "shown/disks", 1, seed=3, kind="disk", pale=True)
    references = write_dataset(directory / "references", 1, seed=4)
    write_tray(directory / "trays/tray", make_tray([(n % 7, n) for n in range(19)]))
    for features, method in MODELS:
        options = [f"--features={features}", f"--method={method}", f"--reference={references}"]
        model = str(directory / f"{features}-{method}.cork")
        cork.main(
            ["train", str(training_set), "-o", model, "--no-report", *options],
            standalone_mode=False,
        )


def open_grader(path):
    model, network = load_model(path.read_bytes()), None
    if model.tflite:
        network, runtime = open_network(model.tflite)
        if network is None:
            sys.exit("no TFLite interpreter runs here")
        print(f"{path.name}: {runtime}, {platform.machine()}, {np.__version__}", file=sys.stderr)
    grader = Grader(model, network)
    grader.run_self_test()
    return grader


def print_all(directory):
    graders = {path.stem: open_grader(path) for path in sorted(directory.glob("*.cork"))}
    flat_field = FlatField(decode_calibration(CALIBRATION.read_bytes()).cameras[0].gains)
    for piece in find_pieces([str(directory / "shown")]):
        first, second = frames = [flat_field.apply(frame) for frame in read_frames(piece)]
        (one,), (other,) = map(vision.find_heads, frames)
        shape = vision.outline(first, one), vision.likeness(first, one, second, other)
        print(piece.id, *map(zlib.crc32, frames), *shape)
        for name, grader in graders.items():
            print(piece.id, name, grader.grade(frames))
    print_matched(directory, graders["robust-ordinal"])


def simulate_other_camera(frame):
    """Flare, a warmer light and a softer focus, in integers."""
    levels = frame.astype(np.int64)
    soft = (2 * levels + np.roll(levels, 1, axis=0) + np.roll(levels, 1, axis=1)) // 4
    return (10 + soft * np.array([240, 228, 215]) // 256).astype(np.uint8)


def print_matched(directory, grader):
    def iter_frames(name):
        for piece in find_pieces([str(directory / name)]):
            yield piece.id, [simulate_other_camera(frame) for frame in read_frames(piece)]

    transform = grader.fit_transform(
        [roi for _, frames in iter_frames("references") for roi in detect_head_rois(frames)]
    )
    print(transform)
    for name, frames in [*iter_frames("shown"), *iter_frames("trays")]:
        print(name, grader.grade(frames, transform=transform))


if __name__ == "__main__":
    {"make": write_inputs, "print": print_all}[sys.argv[1]](Path(sys.argv[2]))
