"""A product and its grades are renamed during and after its training."""

import shutil

import pytest

from cork_host.product import grades
from cork_host.product.directory import find_product, map_product_directories, rename_product
from cork_host.product.ranking import Ranking
from cork_host.product.retraining import train_product
from cork_host.training.dataset_training import train_model
from cork_host.util.progress import Progress


class RenamingProgress(Progress):
    """Renames `product` at the first progress report, as a second tab might."""

    def __init__(self, product):
        self.product = product

    def advance(self, stage, done=0, total=None):
        if self.product:
            product, self.product = self.product, None
            rename_product(product, "Stoppers")


@pytest.fixture
def product(photos, tmp_path):
    shutil.copytree(photos, tmp_path / "Cork")
    (tmp_path / "Cork/grades.txt").write_text("Flor\nExtra\nSuperior\n")
    return find_product(tmp_path, "Cork")


@pytest.mark.parametrize("phase", ["measuring", "training"])
def test_train_product_survives_rename(product, phase):
    progress = RenamingProgress(product)
    ranking_progress = progress if phase == "measuring" else Progress()
    summary = train_product(
        product, lambda current_product: Ranking(current_product, ranking_progress), progress
    )
    assert (summary.pieces, list(map_product_directories(product.root))) == (18, ["Stoppers"])
    assert not product.directory.exists()
    renamed = find_product(product.root, product.name, product.id)
    assert Ranking(renamed).model_state == "current"
    assert train_model(renamed.directory).trained.model.model_id == summary.model_id


def test_model_stays_current_after_grade_rename(product):
    grades.add_rule(product, "largest_pore", "9", "Superior")
    train_product(product, Ranking)
    grades.rename_grade(product, "Superior", "Fraca")
    ranking = Ranking(product)
    assert (ranking.model_state, ranking.saved_model.model.grades[-1]) == ("current", "Fraca")
    assert set(ranking.saved_model.summary.guesses.values()) == {"Flor", "Extra", "Fraca"}
    assert "Superior" not in str(ranking.saved_model.summary.advice)
    grades.merge_grades(product, "Fraca", "Extra")
    assert Ranking(product).model_state == "outdated"
