import json

import pytest

from cork_shared.core.message import Message
from cork_shared.events.schema import migrate_body
from cork_shared.i18n import load_language
from cork_shared.util import typed_json
from cork_shared.util.typed_json import from_builtins, to_builtins
from tests.support.paths import FROZEN_DIRECTORY
from tools import translations

CLOSE_CALL = "too close to another grade to call"
TABLE = {"lot.renamed": ["Renamed {lot}: {count:,} of {total}"]}


def test_message_round_trip_keeps_id():
    stored = to_builtins(Message("new in {version}", id="later.release", version=9))
    assert stored == {
        "id": "later.release",
        "template": "new in {version}",
        "values": {"version": 9},
    }
    message = from_builtins(Message, stored)
    assert (message.id, str(message)) == ("later.release", "new in 9")


@pytest.mark.parametrize("code", ["en", "pt", "es"])
def test_stored_message_gets_present_wording_by_id(code):
    stored = {"id": "piece.close_call", "template": "an earlier wording", "values": {}}
    present = typed_json.load_templates()["piece.close_call"][-1]
    assert load_language(code).format_message(from_builtins(Message, stored)) == load_language(
        code
    ).format_text(present)


def test_stored_message_without_id_gets_present_wording(monkeypatch):
    templates = typed_json.load_templates() | {"piece.close_call": [CLOSE_CALL, "new"]}
    monkeypatch.setattr(typed_json, "load_templates", lambda: templates)
    message = from_builtins(Message, {"template": CLOSE_CALL, "values": {}})
    assert (message.id, str(message)) == ("piece.close_call", "new")


@pytest.mark.parametrize("values", [{"grade": "Flor"}, {"grade": "Flor", "count": "some"}])
def test_stored_message_keeps_own_template_if_values_do_not_fit(values):
    stored = {"id": "lot.pieces_settled", "template": "Graded as {grade}", "values": values}
    assert str(from_builtins(Message, stored)) == "Graded as Flor"


def test_released_templates_keep_their_ids():
    released_ids = json.loads((FROZEN_DIRECTORY / "message-ids.json").read_bytes())
    actual = {text: typed_json.get_message_id({"template": text}) for text in released_ids}
    assert actual == released_ids


@pytest.mark.parametrize(
    ("status", "template", "expected"),
    [
        ("unsure", CLOSE_CALL, ("close", False)),
        ("unsure", None, ("close", False)),
        ("unsure", "unlike any cork that was taught ({feature})", ("unlike", False)),
        ("graded", "{feature} over {limit} {unit} is at best grade {grade}", (None, True)),
    ],
)
def test_upgraded_body_derives_abstain_reason_and_rule_from_message_id(status, template, expected):
    reason = template and {"template": template, "values": {}}
    body = migrate_body("piece", {"status": status, "reason": reason})
    assert (body["doubt"], body["ruled"]) == expected


def test_stored_messages_table_is_up_to_date():
    table = translations.load_stored_messages()
    updated = translations.update_stored_messages(table, translations.list_message_definitions())
    assert updated == (table, []), "run 'python tools/translations.py'"


def test_find_message_definitions_reads_literal_ids():
    source = "Message('a {b}', id='x.y', b=1); Message('c'); Message(old.template, id=old.id)"
    assert list(translations.find_message_definitions(source)) == [("x.y", "a {b}"), (None, "c")]


def test_update_stored_messages_appends_new_ids_and_wordings():
    definitions = [("lot.renamed", "{count} in {lot}"), ("lot.added", "Added"), (None, "Grading")]
    assert translations.update_stored_messages(TABLE, definitions) == (
        {"lot.renamed": [*TABLE["lot.renamed"], "{count} in {lot}"], "lot.added": ["Added"]},
        [],
    )


@pytest.mark.parametrize(
    ("definitions", "expected_error"),
    [
        ([("a", "One"), ("a", "Two")], "has two templates"),
        ([("a", "One"), ("b", "One")], "expected id='a'"),
        ([(None, TABLE["lot.renamed"][0])], "expected id='lot.renamed'"),
        ([("lot.renamed", "Renamed {name}")], "needs a value"),
        ([("lot.renamed", "Renamed {total:,}")], "needs a value"),
    ],
)
def test_update_stored_messages_reports_errors(definitions, expected_error):
    table, (error,) = translations.update_stored_messages(TABLE, definitions)
    assert expected_error in error
    assert table["lot.renamed"] == TABLE["lot.renamed"]
