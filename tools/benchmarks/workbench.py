"""Benchmarks of the workbench in Chromium: loading 5,000 samples, relabeling and retraining."""

import itertools
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from cork_host.dataset.layout import read_dataset
from tools.benchmarks.inputs import Inputs
from tools.benchmarks.timing import CORK, format_duration, print_heading, print_row, time_call

LARGE_SAMPLE_COUNT = 5_000
ROUNDS = 3
_TIMEOUT_MS = 600_000
_IMAGES_LOADED_SCRIPT = """() => {
  const pictures = [...document.querySelectorAll(".tile img")];
  return pictures.length && pictures.every((picture) => picture.complete);
}"""
# The time between frames, while the grid scrolls as fast as a wheel that is spun.
_SCROLL_SCRIPT = """async () => {
  const [grid, gaps] = [document.querySelector(".grid"), []];
  for (let last = await new Promise(requestAnimationFrame); gaps.length < 300; ) {
    grid.scrollTop += 30;
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps.sort((a, b) => a - b);
}"""


def benchmark_workbench(inputs: Inputs) -> None:
    print_heading(f"The workbench, on {inputs.usual}")
    source, scratch = inputs.usual, inputs.scratch
    with open_browser_page() as page:
        if page:
            _benchmark_retraining(
                page,
                _replicate_dataset(
                    source.directory, scratch / "workbench-usual", source.piece_count
                ),
            )
            _benchmark_large_dataset(
                page,
                _replicate_dataset(
                    source.directory, scratch / "workbench-many", LARGE_SAMPLE_COUNT
                ),
            )


@contextmanager
def open_browser_page() -> Iterator[Page | None]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        print_row("left out", "", "there is no chromium on PATH")
        yield None
        return
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program).new_page()
        page.set_viewport_size({"width": 1366, "height": 768})
        page.set_default_timeout(_TIMEOUT_MS)
        yield page


def _benchmark_retraining(page: Page, directory: Path) -> None:
    def train() -> None:
        page.get_by_role("button", name="Train").press("Enter")
        page.locator(".verdict").wait_for()

    with serve_workbench(directory) as url:
        times = []
        for _ in range(1 + ROUNDS):
            open_grid(page, url)
            _time_relabeling(page)
            page.keyboard.press("Escape")
            times.append(time_call(train))
    print_row("retraining after a refiling, from key to verdict", format_duration(min(times[1:])))


def _benchmark_large_dataset(page: Page, directory: Path) -> None:
    with serve_workbench(directory) as url:
        open_grid(page, url)
    with serve_workbench(directory) as url:
        print_row(
            f"{LARGE_SAMPLE_COUNT:,} measured samples: the first page after a start",
            format_duration(open_grid(page, url)),
        )
        print_row(
            "  the page again", format_duration(min(open_grid(page, url) for _ in range(ROUNDS)))
        )
        print_row(
            "  refiling a piece",
            format_duration(min(_time_relabeling(page) for _ in range(ROUNDS))),
        )
        benchmark_scrolling(page)


def benchmark_scrolling(page: Page) -> None:
    frame_times_ms = page.evaluate(_SCROLL_SCRIPT)
    slowest = f"19 in 20 within {frame_times_ms[len(frame_times_ms) * 19 // 20]:.0f} ms"
    print_row(
        "  a frame while scrolling",
        format_duration(frame_times_ms[len(frame_times_ms) // 2] / 1000),
        slowest,
    )


def open_grid(page: Page, url: str) -> float:
    page.goto("about:blank")
    return time_call(lambda: (page.goto(url), page.wait_for_function(_IMAGES_LOADED_SCRIPT)))


def _time_relabeling(page: Page) -> float:
    """Move the best piece to the second grade, and return the seconds that it takes."""
    page.get_by_role("listbox").press("Home")
    count = page.locator(".segment span").first.inner_text()
    start_s = time.perf_counter()
    page.locator(".grade-keys button").nth(1).press("Enter")
    page.locator(".segment span").first.filter(has_not_text=count).wait_for()
    seconds = time.perf_counter() - start_s
    page.get_by_role("listbox").focus()
    return seconds


@contextmanager
def serve_workbench(directory: Path) -> Iterator[str]:
    command = [*CORK, "workbench", str(directory), "--http-port=0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.terminate()


def _replicate_dataset(source: Path, directory: Path, count: int) -> Path:
    """Fill `directory` with `count` pieces, as hard links to copies of those in `source`."""
    dataset, first_copies = read_dataset(source), {}
    for index, labeled_piece in zip(range(count), itertools.cycle(dataset.pieces)):
        grade = directory / dataset.grades[labeled_piece.grade]
        grade.mkdir(parents=True, exist_ok=True)
        for file in map(Path, labeled_piece.piece.files):
            copy = grade / f"{index}-{file.name}"
            if file in first_copies:
                copy.hardlink_to(first_copies[file])
            else:
                first_copies[file] = shutil.copy2(file, copy)
    return directory
