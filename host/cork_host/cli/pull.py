"""`cork pull`: fetch new samples and the log."""

from pathlib import Path

import click

from cork_host.cli.connection import RigOpener, format_count, format_grade_counts, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.sync.exports import find_exports, open_export
from cork_host.sync.pull import PullResult, pull
from cork_host.workspace.dataset_linking import check_pull_directory
from cork_host.workspace.log_copies import is_workspace_log, iter_copy_warnings, merge_log_copy
from cork_shared.core.errors import CorkError
from cork_shared.events.rig_log import get_export_rig
from cork_shared.util.terminal import print_error


@click.command("pull")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--from",
    "stick",
    metavar="STICK",
    type=click.Path(exists=True, path_type=Path),
    help="Read what rigs exported to this USB stick or file, or merge a copy of log.sqlite.",
)
@click.option(
    "--quick",
    is_flag=True,
    help="Fetch only what lot reports need. Samples and other pictures wait for the next pull.",
)
@json_option
@rig_options
def command(
    open_rig: RigOpener, folder: Path, stick: Path | None, quick: bool, as_json: bool
) -> None:
    """Fetch what is new into DIR: the log, and a dataset for each product.

    The rig goes on grading meanwhile. If it is cut short, run it again.
    Several rigs may be pulled into one DIR.
    """
    if stick and is_workspace_log(stick):
        check_pull_directory(folder)
        _print_pull_result(stick.name, PullResult(pieces=merge_log_copy(folder, stick)), as_json)
        return
    for warning in iter_copy_warnings(folder):
        print_error(str(warning))
    if stick is None:
        with open_rig() as rig, open_terminal_progress() as progress:
            _print_pull_result(rig.name, pull(rig.log, folder, progress, quick), as_json)
        return
    # One damaged export must not keep the others on the stick from being pulled.
    errors = []
    for path in find_exports(stick):
        try:
            with open_export(path) as export, open_terminal_progress() as progress:
                _print_pull_result(
                    get_export_rig(path), pull(export, folder, progress, quick), as_json
                )
        except CorkError as error:
            errors.append(str(error))
    if errors:
        *others, last = dict.fromkeys(errors)
        for other in others:
            print_error(other)
        raise CorkError(last)


def _print_pull_result(rig: str, pulled: PullResult, as_json: bool) -> None:
    if as_json:
        datasets = [vars(each) | {"folder": str(each.folder)} for each in pulled.datasets]
        print_json({"rig": rig} | vars(pulled) | {"datasets": datasets})
        return
    print_line(
        f"From {rig}: {format_count(pulled.pieces, 'piece')}, "
        f"{format_count(pulled.samples, 'sample')}."
    )
    if pulled.changed:
        print_line(
            f"Undone or corrected since the last pull: {format_count(pulled.changed, 'sample')}."
        )
    for dataset in pulled.datasets:
        print_line(f"Dataset {dataset.folder} ({format_grade_counts(dataset.samples)})")
        if dataset.corrected:
            corrections = format_count(dataset.corrected, "correction")
            print_line(f"  That includes {corrections}; each grade needs taught pieces besides.")
        if dataset.references or dataset.unsorted:
            print_line(
                f"  Reference corks: {dataset.references}. Unsorted pieces: {dataset.unsorted}."
            )
        untaught = [grade for grade, count in dataset.samples.items() if not count]
        if untaught and any(dataset.samples.values()):
            print_line(
                f"  A model trained on it can never give {', '.join(untaught)}: teach those too."
            )
