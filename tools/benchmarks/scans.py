"""Benchmarks on synthetic scans: one head from file to features, and whole commands."""

import shutil
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from cork_host.dataset.layout import CACHE_DIRECTORY
from cork_host.scan3d import measure_scan
from cork_host.synthetic import grade_names, write_scan_dataset
from cork_host.synthetic.scans import Scan, Scanner, make_scans, write_3pi
from cork_shared.core.inputs import FeatureConfig
from tools.benchmarks.inputs import Inputs
from tools.benchmarks.timing import (
    Cost,
    compare_with_baseline,
    print_comparison,
    print_heading,
    print_scaling,
    time_call,
    time_cork,
    time_process,
)

# The second gives ten times the points of the first.
SPACINGS_MM = (0.1, 0.0316)
PER_GRADE = 4
PLY_HEADER_LINES = 8
_LOAD_SCRIPT = """
import pathlib, sys, numpy
for file in pathlib.Path(sys.argv[1]).rglob("*.3pi"):
    numpy.loadtxt(file)
"""


def benchmark_scans(inputs: Inputs) -> None:
    usual, tenfold = (_benchmark_single_scan(inputs.scratch, spacing) for spacing in SPACINGS_MM)
    print_heading("growth, to ten times the points; memory is what NumPy and Python allocate")
    for name, cost in tenfold.items():
        print_scaling(name, usual[name], cost)
    _benchmark_commands(inputs.scratch)


def _benchmark_single_scan(directory: Path, spacing_mm: float) -> dict[str, Cost]:
    scan = make_scans(4, 1, scanner=Scanner(spacing_mm=spacing_mm))[0]
    points = scan[~np.isnan(scan[..., 2])]
    print_heading(
        f"a scan, from file to features in a warm process: {len(points):,} points (synthetic)"
    )
    shapegrabber_file, text, binary = (
        directory / name for name in ("scan.3pi", "text.ply", "binary.ply")
    )
    write_3pi(shapegrabber_file, scan)
    _write_ply(text, points, "ascii")
    _write_ply(binary, points, "binary_little_endian")
    load_text = partial(np.loadtxt, text, skiprows=PLY_HEADER_LINES)
    costs = {}
    for name, file, load in (
        (".3pi", shapegrabber_file, partial(np.loadtxt, shapegrabber_file)),
        ("text PLY", text, load_text),
        ("binary PLY", binary, load_text),
    ):
        job = partial(measure_scan, file, FeatureConfig("scan"))
        rounds = [(time_call(job), time_call(load)) for _ in range(5)]
        product_s, baseline_s = np.min(rounds, axis=0)
        print_comparison(name, product_s, baseline_s, "numpy.loadtxt on the numbers as text")
        costs[name] = Cost(product_s, _measure_peak_mb(job))
    return costs


def _benchmark_commands(scratch: Path) -> None:
    print_heading(
        f"whole commands: {PER_GRADE * len(grade_names())} pieces as 0.1 mm scans (synthetic)"
    )
    directory, model = (
        write_scan_dataset(scratch / "scans", PER_GRADE, seed=1),
        scratch / "scan.cork",
    )

    def train_without_cache() -> Cost:
        shutil.rmtree(directory / CACHE_DIRECTORY, ignore_errors=True)
        return time_cork("train", directory, "-o", model)

    jobs = {
        "cork train": train_without_cache,
        "cork grade": partial(time_cork, "grade", model, directory),
        "cork grade --explain": partial(
            time_cork, "grade", model, directory, "--explain", scratch / "why"
        ),
        "cork study": partial(time_cork, "study", directory, "-o", scratch / "study.html"),
    }
    time_loading = partial(time_process, sys.executable, "-c", _LOAD_SCRIPT, directory)
    compare_with_baseline(jobs, "numpy.loadtxt on the files, on one core", time_loading, rounds=2)


def _write_ply(path: Path, points: Scan, ply_format: str) -> None:
    header = ["ply", f"format {ply_format} 1.0", f"element vertex {len(points)}"]
    header += [f"property float {name}" for name in ("x", "y", "z", "intensity")]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        if ply_format == "ascii":
            np.savetxt(file, points, "%.3f %.3f %.3f %d")
        else:
            file.write(points.astype("<f4").tobytes())


def _measure_peak_mb(job: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
