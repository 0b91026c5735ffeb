import shutil

import pytest

from cork_host.synthetic import write_dataset
from tests.support.command_line import run_cork

SMALL_DATASET_OPTIONS = {"grades": 3, "size": (320, 240)}


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Read only: Flor, Extra and Superior, 12 pieces each."""
    return write_dataset(tmp_path_factory.mktemp("dataset"), 12, seed=1, **SMALL_DATASET_OPTIONS)


@pytest.fixture
def writable_dataset(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "dataset")


@pytest.fixture(scope="session")
def model(dataset, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "cork.cork"
    run_cork("train", dataset, "-o", path)
    return path
