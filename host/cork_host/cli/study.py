"""`cork study`: repeat the published feature studies on a dataset."""

from pathlib import Path

import click

from cork_host.cli import options
from cork_host.cli.output import json_option, print_json, print_line, print_table
from cork_host.cli.sorted_pieces import measure_study_data
from cork_host.cli.targets import check_html_output_path
from cork_host.dataset.layout import read_dataset
from cork_host.studies.trials import Study, StudySection
from cork_host.training.cross_validation import FOLD_COUNT
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig


@click.command()
@click.argument("directory", metavar="DATASET", type=options.EXISTING_PATH)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The page to write.  [default: <DATASET's name>.study.html, here]",
)
@json_option
def command(directory: Path, output: Path | None, as_json: bool) -> int:
    """Rerun the papers' feature studies on DATASET, photos or scans, and write a page of plots."""
    output = output or Path(f"{directory.resolve().name}.study.html")
    check_html_output_path(output)
    dataset = read_dataset(directory)
    study = _load_study(dataset.source)
    recipe = FeatureConfig(study.feature_set, dataset.read_diameter_um())
    _, examples, refusals, _ = measure_study_data(dataset, recipe, study.measure)
    examples.check_grade_sizes(dataset.directory)

    sections = study.analyze(examples)
    for section in sections:
        if as_json:
            for record in section.to_json():
                print_json(record)
        else:
            _print_section(section)

    from cork_host.studies.report import write_study_report

    write_study_report(output, dataset.directory.resolve().name, examples, sections)
    if not as_json:
        print_line(f"Each figure is the share graded wrong, in {FOLD_COUNT}-fold cross-validation.")
        print_line(f"Wrote {output}")
    return InputRejectedError.exit_status if refusals else 0


def _load_study(source: str) -> Study:
    if source == "scan":
        from cork_host.studies.scans import SCAN_STUDY

        return SCAN_STUDY
    from cork_host.studies.photos import PHOTO_STUDY

    return PHOTO_STUDY


def _print_section(section: StudySection) -> None:
    rows = [
        [
            f"  {name}",
            *(f"{finding.score.error:.1%}" for finding in findings),
            section.format_paper_results(name),
        ]
        for name, findings in section.rows.items()
    ]
    print_line(f"{section.title} ({section.source})")
    print_table([["", *(form or "wrong" for form in section.forms), "the paper"], *rows])
    if section.advice:
        print_line(section.advice)
    print_line()
