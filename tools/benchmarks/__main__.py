"""python -m tools.benchmarks [DATASET] [--only PART ...]; --help lists the rest."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

from tools.benchmarks.inputs import OPENCV_PEER, Inputs
from tools.benchmarks.lots import benchmark_lots
from tools.benchmarks.photos import (
    benchmark_commands,
    benchmark_measure,
    benchmark_study,
    benchmark_trays,
)
from tools.benchmarks.rig import benchmark_endurance, benchmark_rig
from tools.benchmarks.scans import benchmark_scans
from tools.benchmarks.workbench import benchmark_workbench

DEFAULT_PARTS = {
    "measure": benchmark_measure,
    "commands": benchmark_commands,
    "trays": benchmark_trays,
    "study": benchmark_study,
    "scans": benchmark_scans,
    "lots": benchmark_lots,
    "workbench": benchmark_workbench,
    "rig": benchmark_rig,
}
PARTS = DEFAULT_PARTS | {"endurance": benchmark_endurance}


def parse_directory(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a directory")
    return Path(text)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times Corkgrade beside its peers.")
    parser.add_argument(
        "usual", nargs="?", type=parse_directory, metavar="DATASET", help="sorted photos"
    )
    parser.add_argument("--large", type=parse_directory, help="sorted photos of many pixels")
    parser.add_argument(
        "--tenfold", type=parse_directory, help="ten times as many pieces as DATASET"
    )
    parser.add_argument(
        "--trays", type=parse_directory, help="tray photos, with a directory reference/"
    )
    parser.add_argument(
        "--yardstick", type=Path, default=OPENCV_PEER, help="a Python file with measure(grey)"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(DEFAULT_PARTS))
    options = parser.parse_args()
    directories = {name: getattr(options, name) for name in ("usual", "large", "tenfold", "trays")}
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(Path(scratch), directories, options.yardstick)
        for part in options.only:
            PARTS[part](inputs)


main()
