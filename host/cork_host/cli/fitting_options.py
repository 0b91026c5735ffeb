"""The options of the verbs that fit a model, kept apart because their imports are slow."""

import click

from cork_host.training.fit import AGGREGATION_CHOICES
from cork_shared.core.classifiers import MAX_KNN_SAMPLES, PUBLISHED_NEIGHBOR_COUNT

combine_option = click.option(
    "--combine",
    type=click.Choice(AGGREGATION_CHOICES),
    default="auto",
    show_default=True,
    help="How the two heads are combined; auto learns it from the samples.",
)
neighbors_option = click.option(
    "-k",
    "--neighbours",
    type=click.IntRange(1, MAX_KNN_SAMPLES),
    default=PUBLISHED_NEIGHBOR_COUNT,
    show_default=True,
    help="How many neighbours vote in the knn method.",
)
