"""Validated conversion between typed records and JSON values, stored messages included."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message

TABLE_PATH = Path(__file__).with_name("stored_messages.json")


@cache
def load_templates() -> dict[str, list[str]]:
    """Return every template that each message id has had. The last is the present wording.

    The table lets the laptop word a message that only the rig's code defines, and gives ids to the
    messages that releases 92a037b and bb6fa0f stored without one. `tools/translations.py` appends
    to it; nothing is ever removed.
    """
    templates: dict[str, list[str]] = json.loads(TABLE_PATH.read_bytes())
    return templates


def get_message_id(stored: Any) -> str | None:
    """Return the id of a message in its stored form, or None if it has none or is malformed."""
    match stored:
        case {"id": str(message_id)}:
            return message_id
        case {"template": str(template)}:
            return _load_ids_by_template().get(template)
    return None


@cache
def _load_ids_by_template() -> dict[str, str]:
    return {
        template: message_id
        for message_id, templates in load_templates().items()
        for template in templates
    }


Record = TypeVar("Record")

# An integer that SQLite can store, even after adding another one to it.
Int62 = Annotated[int, msgspec.Meta(gt=-(1 << 62), lt=1 << 62)]

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)(:,)?\}")
_MAX_CAUSE_LENGTH = 200


class ValidationError(CorkError):
    """A value does not have the expected type. The error's text names the field."""


class _StoredMessage(msgspec.Struct, omit_defaults=True):
    template: str
    values: dict[str, str | int]
    id: str | None = None


def match_pattern(pattern: str) -> msgspec.Meta:
    """Return a constraint for `Annotated[str, ...]`: the whole string must match `pattern`."""
    return msgspec.Meta(pattern=rf"\A(?:{pattern})\Z")


def to_builtins(value: Any) -> Any:
    """Return the record `value` as dictionaries, lists and scalars. Bytes stay bytes."""
    return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_encode_message)


def from_builtins(record_type: type[Record], value: Any) -> Record:
    """Return `value` as a `record_type`, or raise `ValidationError`.

    Unknown fields are ignored, so that a later version may add some.
    """
    try:
        return msgspec.convert(value, record_type, builtin_types=(bytes,), dec_hook=_decode_message)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        raise ValidationError(str(error)[-_MAX_CAUSE_LENGTH:]) from None


def _encode_message(message: Message) -> _StoredMessage:
    return _StoredMessage(message.template, message.values, message.id)


def _decode_message(_: type, value: Any) -> Message:
    """Return the message in the present wording of its id, or else in its stored wording."""
    stored, message_id = msgspec.convert(value, _StoredMessage), get_message_id(value)
    present_wording = load_templates().get(message_id or "", [])[-1:]
    for template in (*present_wording, stored.template):
        if _accepts_values(template, stored.values):
            message = Message(template, id=message_id)
            message.values = stored.values
            return message
    raise ValueError("a message's template does not fit its values")


def _accepts_values(template: str, values: dict[str, str | int]) -> bool:
    """An untrusted `template` must not read attributes, or pad its text without limit."""

    def remove_if_valid(placeholder: re.Match[str]) -> str:
        name, thousands_separator = placeholder.groups()
        value_type = int if thousands_separator else (str, int)
        return "" if isinstance(values.get(name), value_type) else "{"

    remainder = _PLACEHOLDER.sub(remove_if_valid, template)
    return "{" not in remainder and "}" not in remainder
