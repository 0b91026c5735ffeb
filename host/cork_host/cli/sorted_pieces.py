"""Measuring a dataset in a study's own way, which the dataset's cache knows nothing of."""

from collections.abc import Sequence
from typing import NamedTuple

from cork_host.cli.first_run import announce_compiling
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.dataset.feature_table import FeatureTable
from cork_host.dataset.layout import Dataset
from cork_host.dataset.samples import (
    Sample,
    SampleMeasurer,
    describe_duplicates,
    measure_samples,
    to_feature_table,
)
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message


class StudyData(NamedTuple):
    samples: list[Sample]
    table: FeatureTable
    refusals: Sequence[InputRejectedError]
    duplicate_messages: list[Message]


def measure_study_data(
    dataset: Dataset, recipe: FeatureConfig, measure: SampleMeasurer
) -> StudyData:
    """Measure `dataset` with `measure`, and warn of each refused file and each duplicate."""
    announce_compiling()
    with open_terminal_progress() as progress:
        measured = measure_samples(dataset.pieces, recipe, measure)
        results = list(
            progress.track(measured, Message("Measuring the pieces"), len(dataset.pieces))
        )
        samples = [result for result in results if isinstance(result, Sample)]
        refusals = [
            *dataset.unlabeled_file_errors,
            *(result for result in results if isinstance(result, InputRejectedError)),
        ]
        examples = to_feature_table(samples, dataset.grades, recipe)
        duplicate_messages = list(describe_duplicates(samples, examples))
        progress.warn_all([*refusals, *duplicate_messages])
    return StudyData(samples, examples, refusals, duplicate_messages)
