"""`cork trace`."""

from pathlib import Path

import click

from cork_host.cli.first_run import announce_compiling
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.grading.tracing import trace_files
from cork_host.lots.trace import NOT_FOUND
from cork_host.workspace.store import open_store
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.photos.discovery import find_pieces


@click.command()
@click.argument("root", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.argument("paths", nargs=-1, required=True)
@json_option
def command(root: Path, paths: tuple[str, ...], as_json: bool) -> int:
    """Find the corks in the photos at PATHS among the lots in DIR.

    The photos may show single corks or trays, from any camera. One head of each cork is enough,
    and both are better. Washing or printing since a cork was graded may hide it.
    """
    # A wrong DIR is reported before any photo is read.
    with open_store(root):
        pass
    if not (pieces := find_pieces(paths)):
        raise CorkError(f"{', '.join(paths)}: holds no photos; check the path")
    announce_compiling()
    with open_terminal_progress() as progress:
        corks = trace_files(root, pieces, progress)
    for cork in corks:
        if as_json:
            print_json(cork.to_json())
        elif trace := cork.trace:
            others = f" (also in {', '.join(trace.other_lots)})" if trace.other_lots else ""
            print_line(f"{cork.name}: {trace.describe()}{others}")
        else:
            answer = f"refused: {cork.error}" if cork.error else NOT_FOUND
            print_line(f"{cork.name}: {answer}")
    return InputRejectedError.exit_status if any(cork.error for cork in corks) else 0
