"""Benchmarks of `cork report`, `cork lots` and the lot screens, on synthetic event stores."""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from pathlib import Path
from random import Random

from PIL import Image
from playwright.sync_api import Page

from cork_host.lots.criteria import CRITERIA_EXAMPLE
from cork_host.synthetic import grade_names, make_piece
from cork_host.workspace.store import STORE_FILE_NAME, open_store
from cork_shared.core.fixed_point import ONE
from cork_shared.events.schema import (
    KIND_NAMES,
    Correction,
    Event,
    HeadRecord,
    LotEnd,
    LotStart,
    ModelRecord,
    Piece,
    Record,
    Setup,
    format_event_id,
)
from cork_shared.events.store import EncodedImages
from cork_shared.feature_registry import ROBUST
from cork_shared.util.typed_json import to_builtins
from tools.benchmarks.inputs import Inputs
from tools.benchmarks.timing import (
    Cost,
    compare_with_baseline,
    format_duration,
    print_heading,
    print_row,
    print_scaling,
    time_call,
    time_cork,
    time_process,
)
from tools.benchmarks.workbench import (
    benchmark_scrolling,
    open_browser_page,
    open_grid,
    serve_workbench,
)

SMALL_LOT_SIZE, BASE_LOT_SIZE, TENFOLD_LOT_SIZE = 200, 5_000, 50_000
HISTORY_LOT_COUNT = 250
UNSURE_FRACTION, CORRECTED_FRACTION = 0.08, 0.1
GRADES = grade_names()
SESSION_ID = "0" * 12
EVENTS_PER_PAGE = 1000
_PARSE_SCRIPT = """
import json, sqlite3, sys
for (body,) in sqlite3.connect(sys.argv[1]).execute("SELECT body FROM events"):
    json.loads(body)
"""


def benchmark_lots(inputs: Inputs) -> None:
    page, sheet = inputs.scratch / "lot.html", inputs.scratch / "lot.csv"

    def time_report(directory: Path, *options: object) -> Cost:
        return time_cork("report", directory, "-o", page, "--agreed", CRITERIA_EXAMPLE, *options)

    directories, costs = {}, {}
    for size in SMALL_LOT_SIZE, BASE_LOT_SIZE, TENFOLD_LOT_SIZE:
        print_heading(f"the report: a lot of {size:,} pieces (synthetic)")
        directory = directories[size] = write_log(inputs.scratch / f"lot-{size}", [size])
        jobs = {
            "cork report": partial(time_report, directory),
            "cork report --csv": partial(time_report, directory, "--csv", sheet),
        }
        time_parsing = partial(
            time_process, sys.executable, "-c", _PARSE_SCRIPT, directory / STORE_FILE_NAME
        )
        costs[size] = compare_with_baseline(
            jobs, "only parsing the log's JSON", time_parsing, rounds=3
        )

    print_heading(f"growth, to a lot of {TENFOLD_LOT_SIZE:,}")
    for name, cost in costs[TENFOLD_LOT_SIZE].items():
        print_scaling(name, costs[BASE_LOT_SIZE][name], cost)

    print_heading(
        f"the report: the latest of {HISTORY_LOT_COUNT} lots of {SMALL_LOT_SIZE} pieces (synthetic)"
    )
    history = write_log(inputs.scratch / "history", [SMALL_LOT_SIZE] * HISTORY_LOT_COUNT)
    history_jobs = {"cork report": partial(time_report, history)}
    compare_with_baseline(
        history_jobs, "that lot alone", partial(time_report, directories[SMALL_LOT_SIZE]), rounds=3
    )
    listing = {"cork lots, of them all": partial(time_cork, "lots", history)}
    compare_with_baseline(
        listing, "cork report --all", partial(time_report, history, "--all"), rounds=3
    )

    print_heading(f"the workbench: a lot of {TENFOLD_LOT_SIZE:,} pieces (synthetic)")
    with open_browser_page() as browser_page:
        if browser_page:
            _benchmark_screens(browser_page, directories[TENFOLD_LOT_SIZE], history)


def _benchmark_screens(page: Page, large_lot: Path, many_lots: Path) -> None:
    def time_opening(url: str, selector: str) -> float:
        page.goto("about:blank")
        return time_call(lambda: (page.goto(url), page.locator(selector).first.wait_for()))

    def time_resolving() -> float:
        count = page.locator(".heading").first.inner_text().split()[-1]
        page.get_by_role("listbox").press("Home")
        changed = page.locator(".heading").first.filter(has_not_text=count)
        return time_call(lambda: (page.keyboard.press("1"), changed.wait_for()))

    def print_best_time(label: str, job: Callable[[], float]) -> None:
        print_row(label, format_duration(min(job() for _ in range(3))))

    with serve_workbench(large_lot) as url:
        print_best_time("the list, with its mix", partial(time_opening, f"{url}#/lots", ".mix-bar"))
        print_best_time("its overview", partial(time_opening, f"{url}#/lots/L0", ".fraction-bar"))
        print_best_time(
            "its pieces, with their pictures", partial(open_grid, page, f"{url}#/lots/L0/pieces")
        )
        benchmark_scrolling(page)
        open_grid(page, f"{url}#/lots/L0/unsure")
        print_best_time("settling an unsure piece", time_resolving)
    with serve_workbench(many_lots) as url:
        print_best_time(
            f"a list of {HISTORY_LOT_COUNT} lots", partial(time_opening, f"{url}#/lots", ".mix-bar")
        )


def write_log(directory: Path, lot_sizes: Sequence[int], seed: int = 1) -> Path:
    """Write the event store of a pull of lots with `lot_sizes`, and return `directory`."""
    events = _generate_events(lot_sizes, Random(seed))
    with open_store(directory, create=True) as store:
        while page := list(islice(events, EVENTS_PER_PAGE)):
            store.store_page(SESSION_ID, page[-1][0].seq, page)
    return directory


def _generate_events(
    lot_sizes: Sequence[int], random: Random
) -> Iterator[tuple[Event, EncodedImages]]:
    pictures = _make_thumbnails()
    for seq, record in _generate_records(lot_sizes, random):
        time_ms = 1_780_000_000_000 + 3000 * seq
        event = Event(SESSION_ID, seq, time_ms, True, KIND_NAMES[type(record)], to_builtins(record))
        yield event, pictures if isinstance(record, Piece) else ()


def _generate_records(lot_sizes: Sequence[int], random: Random) -> Iterator[tuple[int, Record]]:
    seqs, grade_indices = count(1), range(len(GRADES))
    confusion = tuple(
        tuple({0: 28, 1: 6}.get(abs(a - b), 0) for b in grade_indices) for a in grade_indices
    )
    model = ModelRecord("bench", "ordinal", ROBUST.name, GRADES, confusion)
    yield (setup := next(seqs)), Setup("rig", "Stoppers", GRADES, 24_000, None, model)
    for number, size in enumerate(lot_sizes):
        yield (start := next(seqs)), LotStart(f"L{number}", "Stoppers")
        lot = format_event_id(SESSION_ID, start)
        for _ in range(size):
            yield (
                (piece := next(seqs)),
                _make_piece_record(format_event_id(SESSION_ID, setup), lot, random),
            )
            if random.random() < CORRECTED_FRACTION:
                yield (
                    next(seqs),
                    Correction(format_event_id(SESSION_ID, piece), random.choice(GRADES), True),
                )
        yield next(seqs), LotEnd(lot, size)


def _make_piece_record(setup: str, lot: str, random: Random) -> Piece:
    def make_head() -> HeadRecord:
        values = {feature.name: random.randrange(20 * ONE) for feature in ROBUST.features}
        return HeadRecord((81_920, 61_440, 33_792), values)

    return Piece(
        setup,
        "unsure" if random.random() < UNSURE_FRACTION else "graded",
        random.choice(GRADES),
        confidence=random.random(),
        lot=lot,
        heads=(make_head(), make_head()),
        diameter_um=random.randrange(23_800, 24_200),
        ovality_um=random.randrange(400),
    )


def _make_thumbnails() -> EncodedImages:
    buffer = io.BytesIO()
    Image.fromarray(make_piece(3, 1, size=(112, 112))[0]).save(buffer, "JPEG")
    return (buffer.getvalue(),) * 2
