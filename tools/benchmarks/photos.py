"""Benchmarks on photos: feature extraction, whole commands, the study and trays."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import cork_host
import cork_shared
from cork_host.dataset.layout import CACHE_DIRECTORY
from cork_host.synthetic import make_piece
from cork_host.synthetic.trays import Board, make_tray, write_tray
from cork_host.training.dataset_training import train_model
from cork_shared.camera_normalization.correction import compute_corrected_features, measure_roi
from cork_shared.camera_normalization.transform import CameraCorrection, CameraTransform
from cork_shared.core.inputs import FeatureConfig
from cork_shared.photos.decoding import read_photo
from cork_shared.photos.discovery import PieceFiles, find_pieces
from cork_shared.types import Frame, HeadRoi
from cork_shared.vision import find_heads, measure
from cork_shared.vision.jit.cache import CACHE_DIRECTORY_VARIABLE
from tools.benchmarks.inputs import Inputs, PhotoSet, to_gray
from tools.benchmarks.phone import benchmark_phone
from tools.benchmarks.timing import (
    Cost,
    compare_with_baseline,
    compare_with_numpy_import,
    format_duration,
    print_comparison,
    print_heading,
    print_row,
    print_scaling,
    time_call,
    time_cork,
)

FRAME_COUNT = 56
FRAME_ROUNDS = 7
_RECIPE = FeatureConfig("robust")
# Undoing blur is the slowest correction.
_TRANSFORM = CameraTransform(CameraCorrection(saturation=-50, sharpening=200, shading=20))

Contender = tuple[Callable[[Frame], object], list[Frame]]


def _measure_normalized(frame: Frame) -> object:
    return [
        compute_corrected_features(HeadRoi(frame, circle), _RECIPE, _TRANSFORM)
        for circle in find_heads(frame)
    ]


def _measure_with_checks(frame: Frame) -> object:
    return [
        measure_roi(HeadRoi(frame, circle), _RECIPE, _TRANSFORM) for circle in find_heads(frame)
    ]


def benchmark_measure(inputs: Inputs) -> None:
    """Time `measure` on frames in memory, with head detection, on one thread."""
    peer = inputs.yardstick_file.name
    for photos in inputs.usual, inputs.large:
        print_heading(f"measure, a frame: {photos}")
        color_frames = photos.read_sample_frames(FRAME_COUNT)
        gray_frames = [to_gray(frame) for frame in color_frames]
        contenders: dict[str, Contender] = {
            f"{features} features, {kind}": (partial(measure, features=features), frames)
            for kind, frames in (("grey", gray_frames), ("as saved", color_frames))
            for features in ("published", "robust")
        }
        contenders["robust features, as saved and matched"] = _measure_normalized, color_frames
        contenders["the same with every check that grading makes"] = (
            _measure_with_checks,
            color_frames,
        )
        baselines = {"peer": (inputs.yardstick, gray_frames), "finder": (find_heads, gray_frames)}
        seconds = time_per_frame(contenders | baselines)
        for name in contenders:
            print_comparison(name, seconds[name], seconds["peer"], f"{peer} on grey")
        print_row("of which finding the head, grey", format_duration(seconds["finder"]))


def time_per_frame(contenders: dict[str, Contender]) -> dict[str, float]:
    """Return each contender's mean seconds per frame, from interleaved rounds and best times."""
    seconds: dict[str, list[list[float]]] = {name: [] for name in contenders}
    for _ in range(FRAME_ROUNDS):
        for name, (function, frames) in contenders.items():
            seconds[name].append([time_call(partial(function, frame)) for frame in frames])
    return {name: np.min(times, axis=0).mean() for name, times in seconds.items()}


DECODING_BASELINE = "Pillow decoding the files on one core"


def benchmark_commands(inputs: Inputs) -> None:
    """Time the commands on photos from start to exit, and retraining in a running program."""
    _benchmark_startup(inputs)
    base_costs = _benchmark_dataset_commands(inputs, inputs.usual, rounds=3)
    tenfold_costs = _benchmark_dataset_commands(inputs, inputs.tenfold, rounds=1)
    print_heading(f"growth, to {inputs.tenfold}")
    for name, cost in tenfold_costs.items():
        print_scaling(name, base_costs[name], cost)
    _benchmark_retraining(inputs)


def _benchmark_startup(inputs: Inputs) -> None:
    print_heading("starting")
    model, piece = inputs.train_model(inputs.usual), inputs.usual.files[:2]
    jobs = {
        "cork --help": partial(time_cork, "--help"),
        "cork inspect": partial(time_cork, "inspect", model),
        "cork grade, one piece": partial(time_cork, "grade", model, *piece),
    }
    compare_with_numpy_import(jobs, rounds=7)
    print_row(
        "the first cork grade, which compiles",
        format_duration(_time_first_grade(inputs, model, piece).seconds),
    )


def _time_first_grade(inputs: Inputs, model: Path, piece: list[str]) -> Cost:
    """Time `cork grade` from a copy of the packages that has no compiled kernels."""
    install_directory = inputs.scratch / "just installed"
    for package in cork_host, cork_shared:
        without_kernels = shutil.ignore_patterns("*.kernel")
        shutil.copytree(
            package.__path__[0], install_directory / package.__name__, ignore=without_kernels
        )
    environment = dict.fromkeys(
        ("PYTHONPATH", "HOME", "USERPROFILE", CACHE_DIRECTORY_VARIABLE), str(install_directory)
    )
    with mock.patch.dict(os.environ, environment):
        return time_cork("grade", model, *piece)


def _benchmark_dataset_commands(inputs: Inputs, photos: PhotoSet, rounds: int) -> dict[str, Cost]:
    print_heading(f"whole commands: {photos}")
    directory, model = photos.directory, inputs.train_model(inputs.usual)
    train = "train", directory, "-o", inputs.scratch / "new.cork"

    def time_uncached(*arguments: object) -> Cost:
        shutil.rmtree(directory / CACHE_DIRECTORY, ignore_errors=True)
        return time_cork(*arguments)

    jobs = {
        "cork grade": partial(time_cork, "grade", model, directory),
        "cork measure": partial(time_cork, "measure", directory),
        "cork compare": partial(time_uncached, "compare", directory),
        "cork train --no-report": partial(time_uncached, *train, "--no-report"),
        "cork train": partial(time_uncached, *train),
        "cork train, again": partial(time_cork, *train),
    }
    return compare_with_baseline(
        jobs, DECODING_BASELINE, partial(inputs.time_decoding, photos), rounds
    )


def _benchmark_retraining(inputs: Inputs) -> None:
    print_heading("retraining on measured pieces, in a running program")
    for photos in inputs.usual, inputs.tenfold:
        seconds = min(time_call(partial(train_model, photos.directory)) for _ in range(3))
        print_row(str(photos), format_duration(seconds))


def benchmark_study(inputs: Inputs) -> None:
    """Time `cork study` on photos. The study of scans is timed with the scans."""
    usual = _time_study(inputs, inputs.usual, rounds=2)
    tenfold = _time_study(inputs, inputs.tenfold, rounds=1)
    print_scaling("cork study", usual, tenfold)


def _time_study(inputs: Inputs, photos: PhotoSet, rounds: int) -> Cost:
    print_heading(f"the study: {photos}")
    study = partial(time_cork, "study", photos.directory, "-o", inputs.scratch / "study.html")
    decoding = partial(inputs.time_decoding, photos)
    return compare_with_baseline({"cork study": study}, DECODING_BASELINE, decoding, rounds)[
        "cork study"
    ]


TRAY_COUNT, TRAY_ROUNDS = 10, 5
BOARD, TRAY_PHOTO_SIZE = Board(9, 12, pitch_mm=30), (4000, 3000)
REFERENCES = [(grade, 9000 + grade) for grade in range(7)]
# The baseline detects circles in an image downscaled by this factor, and is given their radius.
HOUGH_REDUCTION = 4


def benchmark_trays(inputs: Inputs) -> None:
    """Time `cork grade` on trays of 12 megapixels, and `measure` on one such photo in memory."""
    given_directory = inputs.directories.get("trays")
    source = given_directory or _write_synthetic_trays(inputs.scratch / "trays")
    origin = given_directory.resolve().name if given_directory else "synthetic"
    trays = find_pieces([str(file) for file in sorted(source.glob("*_[ab].*"))])[:TRAY_COUNT]
    model, lots = inputs.scratch / "trays.cork", inputs.scratch / "tray lots"
    references = ("--reference", source / "reference")
    time_cork("train", inputs.usual.directory, "-o", model, "--no-report", *references)

    def time_trays(name: str, count: int, *options: object) -> tuple[PhotoSet, Cost]:
        photos = _copy_trays(trays, inputs.scratch / f"{count}-trays", count, origin)

        def time_grading() -> Cost:
            shutil.rmtree(lots, ignore_errors=True)
            return time_cork("grade", model, photos.directory, *options)

        decoding = partial(inputs.time_decoding, photos)
        jobs = {f"{name}, {count} of them": time_grading}
        (cost,) = compare_with_baseline(jobs, DECODING_BASELINE, decoding, TRAY_ROUNDS).values()
        return photos, cost

    print_heading(f"trays, from start to exit ({origin})")
    one_tray, one_cost = time_trays("cork grade --json", 1, "--json")
    _, tenfold_cost = time_trays("cork grade --json", TRAY_COUNT, "--json")
    time_trays("cork grade, with maps", TRAY_COUNT, "--maps", inputs.scratch / "maps")
    # A lot grades copies of a tray only once, so it is timed on distinct trays.
    time_trays("cork grade --json --lot", len(trays), "--json", "--lot=trays", "--into", lots)
    print_scaling(f"{TRAY_COUNT} trays", one_cost, tenfold_cost)
    _benchmark_tray_photo(inputs, one_tray)
    benchmark_phone(inputs.scratch / "phone", model, one_tray.files, origin)


def _benchmark_tray_photo(inputs: Inputs, photos: PhotoSet) -> None:
    frame = read_photo(photos.files[0])
    heads = find_heads(frame)
    print_heading(f"one photo of {len(heads)} heads, in memory ({photos.origin})")
    peer = partial(_run_hough_baseline, inputs.yardstick, heads[0].radius // 256)
    contenders = {
        f"{features} features": (partial(measure, features=features), [frame])
        for features in ("published", "robust")
    }
    seconds = time_per_frame(contenders | {"peer": (peer, [to_gray(frame)])})
    for name in contenders:
        print_comparison(
            name, seconds[name], seconds["peer"], f"Hough and {inputs.yardstick_file.name}"
        )


def _run_hough_baseline(yardstick: Callable[[Frame], object], radius: int, photo: Frame) -> None:
    import cv2

    scale, half_size = 1 / HOUGH_REDUCTION, radius * 9 // 8
    small = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    radii = {"minRadius": int(0.85 * radius * scale), "maxRadius": int(1.15 * radius * scale)}
    circles = cv2.HoughCircles(
        small, cv2.HOUGH_GRADIENT, 1, 1.8 * radius * scale, param2=20, **radii
    )
    for x, y, _ in (circles[0] / scale).astype(int):
        yardstick(
            photo[max(y - half_size, 0) : y + half_size, max(x - half_size, 0) : x + half_size]
        )


def _write_synthetic_trays(directory: Path) -> Path:
    for index in range(TRAY_COUNT):
        corks = REFERENCES + [(n % 7, 100 * index + n) for n in range(100)]
        write_tray(directory / f"tray-{index}", make_tray(corks, BOARD, TRAY_PHOTO_SIZE))
    (directory / "reference").mkdir()
    for grade, seed in REFERENCES:
        for side, frame in zip("ab", make_piece(grade, seed), strict=True):
            Image.fromarray(frame).save(directory / "reference" / f"{grade}_{side}.png")
    return directory


def _copy_trays(trays: list[PieceFiles], directory: Path, count: int, origin: str) -> PhotoSet:
    """Copy `count` trays to `directory`, cycling through `trays`."""
    directory.mkdir(exist_ok=True)
    for number in range(count):
        for side, file in zip("ab", trays[number % len(trays)].files, strict=True):
            shutil.copyfile(file, directory / f"tray-{number}_{side}{Path(file).suffix}")
    return PhotoSet(directory, origin)
