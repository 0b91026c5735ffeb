"""Inputs of the benchmarks. Those that are not given are generated once, from synthetic cork."""

import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cork_host.synthetic import write_dataset
from cork_host.synthetic.photos import Camera
from cork_shared.photos.decoding import read_photo
from cork_shared.photos.discovery import find_pieces
from cork_shared.types import Frame
from cork_shared.vision.jit.frames import crop_gray, to_pixel_array
from tools.benchmarks.timing import Cost, time_cork, time_process

USUAL_PER_GRADE = 40
LARGE_PER_GRADE = 8
LARGE_SIZE = (1456, 1088)
LARGE_CAMERA = Camera(fill=0.8)
OPENCV_PEER = Path(__file__).with_name("opencv_peer.py")
_DECODE_SCRIPT = """
import sys
from PIL import Image
for name in open(sys.argv[1], encoding="utf-8").read().splitlines():
    with Image.open(name) as image:
        image.load()
"""


@dataclass(frozen=True)
class PhotoSet:
    directory: Path
    # "synthetic", or the name of the given directory. Every result is labeled with it.
    origin: str

    @cached_property
    def files(self) -> list[str]:
        return [file for piece in find_pieces([str(self.directory)]) for file in piece.files]

    @cached_property
    def piece_count(self) -> int:
        return len(find_pieces([str(self.directory)]))

    def read_sample_frames(self, count: int) -> list[Frame]:
        """Return about `count` frames, spread over the grades."""
        return [read_photo(file) for file in self.files[:: max(len(self.files) // count, 1)]]

    def __str__(self) -> str:
        height, width = read_photo(self.files[0]).shape[:2]
        return f"{self.piece_count:,} pieces at {width}x{height} ({self.origin})"


def to_gray(frame: Frame) -> Frame:
    return crop_gray(to_pixel_array(frame), 0, 0, frame.shape[1], len(frame))


@dataclass(frozen=True)
class Inputs:
    scratch: Path
    directories: dict[str, Path | None]
    yardstick_file: Path = OPENCV_PEER

    @cached_property
    def usual(self) -> PhotoSet:
        return self._get_photo_set("usual", USUAL_PER_GRADE)

    @cached_property
    def tenfold(self) -> PhotoSet:
        return self._get_photo_set("tenfold", 10 * USUAL_PER_GRADE)

    @cached_property
    def large(self) -> PhotoSet:
        return self._get_photo_set("large", LARGE_PER_GRADE, size=LARGE_SIZE, camera=LARGE_CAMERA)

    @cached_property
    def yardstick(self) -> Callable[[Frame], object]:
        """The published features of a grey frame, head finding included, on one thread."""
        measure = runpy.run_path(str(self.yardstick_file))["measure"]
        if opencv := sys.modules.get("cv2"):
            opencv.setNumThreads(1)
        return measure

    def train_model(self, photos: PhotoSet) -> Path:
        """Return the path of the model that `cork train` makes of `photos` with default options."""
        path = self.scratch / f"model-{abs(hash(photos))}.cork"
        if not path.exists():
            time_cork("train", photos.directory, "-o", path, "--no-report")
        return path

    def time_decoding(self, photos: PhotoSet) -> Cost:
        """Time a process that only decodes each file of `photos` with Pillow, on one core."""
        listing = self.scratch / "files.txt"
        listing.write_text("\n".join(photos.files), encoding="utf-8")
        return time_process(sys.executable, "-c", _DECODE_SCRIPT, listing)

    def _get_photo_set(self, name: str, per_grade: int, **options: object) -> PhotoSet:
        if directory := self.directories.get(name):
            return PhotoSet(directory, directory.resolve().name)
        return PhotoSet(
            write_dataset(self.scratch / name, per_grade, seed=1, **options), "synthetic"
        )
