import pytest

from cork_shared.core.message import Message
from cork_shared.core.rules import Rule
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.i18n import LANGUAGES, load_language
from cork_shared.i18n.feature_labels import FEATURE_LABELS
from tools import translations

REFRESH_HINT = "run 'python tools/translations.py' and translate what it lists"


@pytest.fixture(scope="module")
def messages():
    return translations.extract_source_messages()


@pytest.mark.parametrize("code", sorted(LANGUAGES.keys() - {"en"}))
def test_catalog_is_complete_and_compiled(code, messages):
    catalog = translations.load_refreshed_catalog(code, messages)
    assert list(translations.find_catalog_errors(catalog)) == [], REFRESH_HINT
    compiled = {
        text: translation
        for text, translation in load_language(code).get_translations().items()
        if text
    }
    assert compiled == {entry.id: entry.string for entry in catalog if entry.id}, REFRESH_HINT
    with translations.get_po_path(code).open("rb") as file:
        assert {entry.id for entry in translations.read_po(file) if entry.id} == set(messages), (
            REFRESH_HINT
        )


def test_extract_source_messages_covers_every_file_type(messages):
    assert {"no lot is open", "Turn it over", "Grade mix", "{low} to {high}"} <= set(messages)


def test_find_catalog_errors_reports_missing_placeholder(messages):
    catalog = translations.load_refreshed_catalog("pt", messages)
    catalog["Bin {bin}"].string = "Caixa {caixa}"
    assert "the values in braces differ: Bin {bin}" in translations.find_catalog_errors(catalog)


def test_feature_labels_cover_photo_and_graded_scan_features():
    feature_sets = FEATURE_SETS.values()
    photo_features = {
        feature.name
        for feature_set in feature_sets
        if feature_set.source == "photo"
        for feature in feature_set.features
    }
    assert (
        photo_features.union(*(feature_set.base_features for feature_set in feature_sets))
        == FEATURE_LABELS.keys()
    )


def test_format_message_translates_features_and_decimals_but_not_names():
    message = Rule("largest_pore", "mm", 5 << 15, 0).describe(["1.5"])
    assert (
        load_language("en").format_message(message)
        == "the widest pore over 2.5 mm is at best grade 1.5"
    )
    portuguese = "o poro mais largo acima de 2,5 mm dá no máximo a classe 1.5"
    assert load_language("pt").format_message(message) == portuguese


def test_format_message_keeps_unknown_template():
    assert load_language("es").format_message(Message("new in {version}", version=9)) == "new in 9"
