"""`cork report`: one page for the customer, from pulled logs."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from cork_host.cli.lots import choose_lot, directories_argument
from cork_host.cli.output import json_option, print_json, print_line
from cork_host.cli.targets import check_html_output_path, check_output_path
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.lots.acceptance import BASIS_MESSAGES, UNDECIDED
from cork_host.lots.criteria import CRITERIA_EXAMPLE, format_criterion
from cork_host.lots.rendering import (
    RenderedReport,
    ReportOptions,
    format_interval,
    render_report,
)
from cork_host.lots.report import STATE_ORIGIN_ADVICE, USE_MODEL_ADVICE
from cork_host.workspace.store import STORE_FILE_NAME
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.events.schema import MAX_LOT_SIZE
from cork_shared.i18n import LANGUAGES, load_language
from cork_shared.util.files import write_atomically

_ADVICE_OPTIONS = {STATE_ORIGIN_ADVICE: " (--origin)", USE_MODEL_ADVICE: " (--basis model)"}
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("report")
@directories_argument
@click.option("-o", "--output", type=_FILE, help="The page to write, as HTML.")
@click.option(
    "--lot",
    "lots",
    metavar="NAME",
    multiple=True,
    help="The lot, by name or id. Give it again to report several as one.  [default: the latest]",
)
@click.option(
    "--part",
    "parts",
    metavar="N",
    type=int,
    multiple=True,
    help="Only this part of the lot, as 'cork lots' numbers them.",
)
@click.option("--all", "everything", is_flag=True, help="Report every piece, in a lot or not.")
@click.option("--against", metavar="NAME", multiple=True, help="Compare the lot with this one.")
@click.option(
    "--agreed",
    metavar="TERMS",
    multiple=True,
    help=f'The customer\'s mix, such as "{CRITERIA_EXAMPLE}".',
)
@click.option(
    "--basis",
    type=click.Choice(["model", "sorter"]),
    help="Whether the terms are about the agreed model's grades, or a person's.  "
    "[default: as the lot's terms say, or else sorter]",
)
@click.option(
    "--origin",
    type=click.Choice(["received", "sorted", "unknown"]),
    help="Whether the lot is as it was received, or was sorted by the model.  "
    "[default: as it was recorded with the lot]",
)
@click.option(
    "--lot-size",
    metavar="N",
    callback=lambda _, __, text: None if text is None else _parse_lot_size(text),
    help="Pieces in the whole lot.  [default: far more than were checked]",
)
@click.option(
    "--language",
    type=click.Choice(list(LANGUAGES)),
    default="en",
    show_default=True,
    help="Of the page and the CSV.",
)
@click.option("--csv", "sheet_path", type=_FILE, help="Also write a row for each piece.")
@json_option
def command(
    folders: tuple[Path, ...],
    output: Path | None,
    sheet_path: Path | None,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Write a lot's report from the folders that 'cork pull' filled, of one rig or several."""
    options = ReportOptions(with_csv=sheet_path is not None, is_issued=output is not None, **chosen)
    if options.everything and (options.lots or options.parts):
        raise CorkError("--all and --lot ask for different pieces; give one of them")
    _validate_paths(folders, output, sheet_path)
    lots, against = (
        [choose_lot(folders, key) for key in keys] for keys in (options.lots, options.against)
    )
    options = replace(options, lots=lots, against=against)
    with open_terminal_progress() as progress:
        try:
            report = render_report(folders, options, progress)
        except InputRejectedError as refused:
            raise CorkError(str(refused)) from None
    if output:
        write_atomically(output, report.html)
    if sheet_path and report.csv:
        write_atomically(sheet_path, report.csv)
    if as_json:
        print_json(
            report.facts | {"report": output and str(output), "csv": sheet_path and str(sheet_path)}
        )
    else:
        _print_summary(report)
        written = " and ".join(str(path) for path in (output, sheet_path) if path)
        print_line(
            f"Wrote {written}." if written else "Add -o lot.html to write the customer's page."
        )


def _parse_lot_size(text: str) -> int:
    """A count is whole, so any mark between groups of three digits stands for thousands."""
    digits = re.sub(r"(?<=\d)[.,\s](?=\d{3}(?!\d))", "", text.strip())
    if not re.fullmatch(r"[1-9]\d{0,9}", digits) or int(digits) > MAX_LOT_SIZE:
        raise CorkError(f"--lot-size: '{text[:40]}' is not a number of pieces; write it like 5000")
    return int(digits)


def _validate_paths(folders: tuple[Path, ...], page: Path | None, sheet: Path | None) -> None:
    for folder in folders:
        above = folder.resolve().parent
        if not (folder / STORE_FILE_NAME).exists() and (above / STORE_FILE_NAME).exists():
            raise CorkError(f'{folder}: the pulled log is one folder up; give "{above}"')
    if page:
        check_html_output_path(page)
    if sheet:
        check_output_path(sheet, "a table in CSV", ".csv")
        if page and sheet.resolve() == page.resolve():
            raise CorkError(f"{page}: -o and --csv name the same file; give each its own")


def _print_summary(report: RenderedReport) -> None:
    facts = report.facts
    mix = ", ".join(f"{grade} {count:,}" for grade, count in facts["grades"].items())
    print_line(f"Lot {facts['lot']}: {mix}." if facts["lot"] else f"All pieces: {mix}.")
    if facts["starts"] > 1:
        print_line(
            f"This joins {facts['starts']} parts. 'cork lots' lists them, and --part N picks one."
        )
    if len(facts["products"]) > 1:
        print_line(f"This adds up the products {', '.join(facts['products'])}.")
    print_line("Unsure {unsure:,}, refused {refused:,}, corrected {corrected:,}.".format(**facts))
    if facts["amended"]:
        print_line(f"Regraded or taken out after the lot had ended: {facts['amended']:,}.")
    for rule in facts["rules"]:
        print_line(f"Rule: {rule}.")
    _print_verdict(report)
    if "against" in facts:
        print_line(
            f"Against lot {facts['against']['lot']}: {facts['comparison']} "
            f"(compared by {facts['compared_by']})."
        )


def _print_verdict(report: RenderedReport) -> None:
    facts, english = report.facts, load_language("en")
    for finding in report.findings:
        print_line(
            f"  {format_criterion(finding.clause, english)}: counted {finding.counted:.1%}, "
            f"the lot holds {format_interval(finding, english)}"
        )
        if plan := finding.plan:
            print_line(
                f"    the plan accepts {plan.acceptance_number} in {plan.sample_size:,} pieces; "
                f"found: {finding.nonconforming_count}"
            )
    if facts["verdict"]:
        print_line(f"Basis: {BASIS_MESSAGES[facts['basis']]}.")
        print_line(f"Verdict: {facts['verdict']}.")
    if facts["pieces_needed"]:
        print_line(f"Check about {facts['pieces_needed']:,} more pieces.")
    elif facts["verdict"] == UNDECIDED:
        print_line("Checking more pieces will not help.")
    if report.advice:
        print_line("To decide:")
    for advice in report.advice:
        print_line(f"  {advice}" + _ADVICE_OPTIONS.get(advice, ""))
