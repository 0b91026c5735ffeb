from dataclasses import replace

import numpy as np
import pytest

from cork_host.dataset.layout import LabeledPiece
from cork_host.dataset.samples import Sample
from cork_host.grading import explanation
from cork_host.training.fit import TrainingConfig
from cork_host.training.report import MAX_THUMBNAILS, write_training_report
from cork_host.training.train import fit_model
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.rules import Rule
from cork_shared.photos.discovery import PieceFiles
from tests.support.browser import launch_chromium
from tests.support.feature_tables import label_by_feature, make_unlabeled_features

GRADES = ("Flor", "Extra", "Superior", "First_choice_for_export")
EXAMPLES = replace(
    label_by_feature(make_unlabeled_features(160), "pore_width", np.max), grades=GRADES
)
SAMPLES = [
    Sample(LabeledPiece(PieceFiles(f"piece-{n}", (f"piece-{n}.png",)), grade), values, b"")
    for n, (grade, values) in enumerate(zip(EXAMPLES.labels.tolist(), EXAMPLES.values, strict=True))
]


def train_model(examples=EXAMPLES, rules=(), review=0):
    plan = TrainingConfig(rules=rules)
    return fit_model(
        examples, FeatureConfig("robust"), plan, b"", review, lambda n: SAMPLES[n].thumbnail()
    )


def render_report(directory, result):
    write_training_report(directory / "report.html", result, SAMPLES, [])
    return (directory / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def training_result():
    labels = EXAMPLES.labels.copy()
    labels[np.flatnonzero(labels == 3)[:14]] = 1
    rules = (Rule("largest_pore", "mm", 3 * ONE, 2),)
    return train_model(replace(EXAMPLES, labels=labels), rules, review=25)


def test_training_report_shows_rules_review_and_truncated_list(training_result, tmp_path):
    page = render_report(tmp_path, training_result)
    assert "pore over 3.0 mm is at best grade Superior&#39; overrules your own grade" in page
    assert training_result.review.abstain_fraction > 0.24
    assert f"<b>{training_result.review.abstain_fraction:.1%}</b>unsure" in page
    assert f"Only the first {MAX_THUMBNAILS} of " in page
    assert "cork compare" in page
    assert "kmeans" not in page


def test_training_report_omits_error_without_scored_pieces(tmp_path):
    page = render_report(tmp_path, train_model(replace(EXAMPLES, is_scored=~EXAMPLES.is_scored)))
    assert "The error is not yet known" in page
    assert "wrong" not in page


def test_training_report_at_baseline_omits_importance_and_label_errors(tmp_path):
    shuffled = np.random.default_rng(0).permutation(EXAMPLES.labels)
    page = render_report(tmp_path, train_model(replace(EXAMPLES, labels=shuffled)))
    assert "no better than guessing" in page
    assert "misfiled" not in page
    assert "grades rest on" not in page


def write_explanation(directory, model, statuses):
    page = explanation.ExplanationWriter(directory)
    png = explanation.encode_heads_png(
        SAMPLES[0].render_heads(model.feature_config, explanation.HEAD_PX)
    )
    for n, status in enumerate(statuses):
        result = {"piece": f"p{n}", "status": status, "grade": "Extra", "confidence": 0.5}
        page.add_piece(result | {"why": ["a reason"], "reason": None}, png)
    return page.finish(model)


def test_explanation_embeds_images_and_keeps_unsure_when_truncated(
    training_result, tmp_path, monkeypatch
):
    monkeypatch.setattr(explanation, "MAX_PAGE_ENTRIES", 2)
    page = write_explanation(
        tmp_path, training_result.model, ["graded"] * 4 + ["unsure"]
    ).read_text("utf-8")
    assert "shows 2 of 5 pieces" in page
    assert "p4:" in page
    assert page.count("data:image/jpeg") == 2 + len(GRADES)
    assert ".png" not in page
    assert "Typical of Flor" in page


def test_report_pages_fit_360_px_viewport(training_result, tmp_path):
    render_report(tmp_path, training_result)
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 640})
        for path in (
            tmp_path / "report.html",
            write_explanation(tmp_path, training_result.model, ["graded"]),
        ):
            page.goto(path.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") == 360
