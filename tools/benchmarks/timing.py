"""Timing of calls and processes, and printing of the results."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

Key = TypeVar("Key")

CORK = (sys.executable, "-m", "cork_host")
# ru_maxrss counts kibibytes on Linux and bytes on macOS.
_MB_PER_RSS = 1e-6 if sys.platform == "darwin" else 1024e-6
# The kernel counts a parent's memory into its child's peak, so a small process starts each command.
_LAUNCH_SCRIPT = """
import os, subprocess, sys, time
began = time.perf_counter()
command = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(command.pid, 0)
seconds, cpu_seconds = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
print(os.waitstatus_to_exitcode(status), seconds, usage.ru_maxrss, cpu_seconds)
"""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    peak_mb: float
    # Summed over all threads. It is known only for a whole process.
    cpu_seconds: float = 0


def time_process(*command: object) -> Cost:
    """Return the cost of `command` from start to exit. Exit status 1 only means rejected pieces."""
    argv = [*map(str, command)]
    result = subprocess.run(
        [sys.executable, "-c", _LAUNCH_SCRIPT, *argv], capture_output=True, text=True
    )
    status, seconds, peak, cpu_seconds = result.stdout.split()
    if int(status) not in (0, 1) or "Traceback" in result.stderr:
        raise SystemExit(f"{' '.join(argv)} failed:{os.linesep}{result.stderr}")
    return Cost(float(seconds), int(peak) * _MB_PER_RSS, float(cpu_seconds))


def time_cork(*arguments: object) -> Cost:
    return time_process(*CORK, *arguments)


def time_call(job: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    job()
    return time.perf_counter() - start_s


def time_interleaved(jobs: dict[Key, Callable[[], Cost]], rounds: int) -> dict[Key, Cost]:
    """Return each job's best cost. The jobs are interleaved, so that load affects them equally."""
    costs = [{name: job() for name, job in jobs.items()} for _ in range(rounds)]
    return {name: min(round_costs[name] for round_costs in costs) for name in jobs}


def print_heading(title: str) -> None:
    print(f"\n{title}", flush=True)


def print_row(label: str, value: str, remark: str = "") -> None:
    print(f"  {label:<54}{value:>10}  {remark}".rstrip(), flush=True)


def format_duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_comparison(label: str, seconds: float, baseline_seconds: float, baseline: str) -> None:
    ratio = seconds / baseline_seconds
    comparison = f"{1 / ratio:.1f}x as fast as" if ratio < 1 else f"{ratio:.1f}x as long as"
    print_row(
        label,
        format_duration(seconds),
        f"{comparison} {baseline} ({format_duration(baseline_seconds)})",
    )


def compare_with_baseline(
    jobs: dict[str, Callable[[], Cost]],
    baseline: str,
    baseline_job: Callable[[], Cost],
    rounds: int,
) -> dict[str, Cost]:
    """Time `jobs` interleaved with `baseline_job`, print a row for each, and return their costs."""
    costs = time_interleaved(jobs | {baseline: baseline_job}, rounds)
    baseline_cost = costs.pop(baseline)
    for name, cost in costs.items():
        print_comparison(name, cost.seconds, baseline_cost.seconds, baseline)
        if cost.cpu_seconds and baseline_cost.cpu_seconds:
            print_comparison("  in CPU time", cost.cpu_seconds, baseline_cost.cpu_seconds, "that")
    return costs


def compare_with_numpy_import(jobs: dict[str, Callable[[], Cost]], rounds: int) -> None:
    time_import = partial(time_process, sys.executable, "-c", "import numpy")
    compare_with_baseline(jobs, "importing NumPy", time_import, rounds)


def print_scaling(label: str, usual: Cost, tenfold: Cost) -> None:
    """Print how time and memory scale to a tenfold input, which `label` names."""
    print_row(
        label,
        format_duration(tenfold.seconds),
        f"{tenfold.seconds / usual.seconds:.1f}x the time of a tenth "
        f"({format_duration(usual.seconds)}); "
        f"{tenfold.peak_mb:.0f} MB against {usual.peak_mb:.0f}",
    )
