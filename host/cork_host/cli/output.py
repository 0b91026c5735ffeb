"""Output helpers. Results go to stdout, and progress to stderr."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from cork_shared.util.terminal import escape_unprintable, print_error

Item = TypeVar("Item")
# Takes the label, the number of completed steps, and the total if it is known.
ProgressCallback = Callable[[str, int, int | None], None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def print_line(line: str = "") -> None:
    """Write `line` to stdout, with control characters escaped."""
    sys.stdout.write(escape_unprintable(line) + "\n")
    sys.stdout.flush()


def print_json(record: Mapping[str, Any]) -> None:
    print_line(json.dumps(record))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print `rows` with the first column left-aligned and the others right-aligned."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *remaining in cells:
        right_aligned = (
            cell.rjust(width) for cell, width in zip(remaining, widths[1:], strict=True)
        )
        print_line("  ".join([first.ljust(widths[0]), *right_aligned]).rstrip())


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    """Print one piece's result, in the format that `cork grade` and `cork trigger` share."""
    if as_json:
        print_json(result)
    elif result["status"] == "refused":
        print_line(f"{result['piece']}: refused: {result['reason']}")
    elif result["status"] == "reference":
        print_line(f"{result['piece']}: reference cork")
    else:
        summary = f"grade {result['grade']} ({result['confidence']:.0%} sure)"
        if result["status"] == "unsure":
            summary = f"unsure, best guess {summary}"
        print_line(
            f"{result['piece']}: {summary}" + (f": {result['reason']}" if result["reason"] else "")
        )


def print_status(message: str) -> None:
    """Print `message`, which explains a delay, if stderr is a terminal."""
    if sys.stderr.isatty():
        print_error(message)


@contextmanager
def open_progress_bar() -> Iterator[ProgressCallback]:
    """Yield the callback of a progress bar, which is drawn only if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    def show(label: str, completed: int, total: int | None) -> None:
        description = escape(escape_unprintable(label))
        for task in bar.tasks:
            if task.description != description:
                bar.remove_task(task.id)
        task_id = bar.task_ids[0] if bar.tasks else bar.add_task(description, total=total)
        bar.update(task_id, completed=completed, total=total)

    # Results pass above the bar on a terminal, and must stay on stdout when that is a pipe.
    with Progress(
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        yield show


def track_progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items` while showing a progress bar."""
    total = len(items) if isinstance(items, Sized) else total
    with open_progress_bar() as update_bar:
        for completed, item in enumerate(items):
            update_bar(label, completed, total)
            yield item
