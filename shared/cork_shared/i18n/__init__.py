"""The languages of the panel and the lot report. `tools/translations.py` keeps the catalogues."""

import gettext
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cork_shared.core.message import Message
from cork_shared.i18n.feature_labels import FEATURE_LABELS, UNIT_LABELS

DOMAIN = "corkgrade"
LOCALE_DIRECTORY = Path(__file__).parent
# Each language's name for itself.
LANGUAGES = {"en": "English", "pt": "Português", "es": "Español"}

_DECIMAL = re.compile(r"[-+]?\d+\.\d+")
# Values that hold users' text, which stays as it was typed even where it looks like a number.
_VERBATIM_VALUES = {"grade", "grades", "lot", "product", "name", "rig"}


@dataclass(frozen=True)
class Language:
    code: str
    catalog: gettext.NullTranslations

    @property
    def decimal_mark(self) -> str:
        return "." if self.code == "en" else ","

    def format_text(self, template: str, /, **values: object) -> str:
        """Return the translation of `template`, formatted with `values`."""
        return self.catalog.gettext(template).format(**values)

    def get_translations(self) -> dict[str, str]:
        """Return all translations by template, for a page that formats its own."""
        # The standard library reads a catalogue whole, but has no public way to list it.
        return dict(getattr(self.catalog, "_catalog", {}))

    def format_message(self, message: Message) -> str:
        """Return `message` translated, with its feature names, units and decimal marks."""
        values = {name: self._localize_value(name, value) for name, value in message.values.items()}
        return self.format_text(message.template, **values)

    def format_number(self, value: float, decimals: int = 0) -> str:
        thousands = "," if self.code == "en" else "\N{NO-BREAK SPACE}"
        marks = {ord(","): thousands, ord("."): self.decimal_mark}
        return f"{value:,.{decimals}f}".translate(marks)

    def _localize_value(self, name: str, value: str | int) -> str | int:
        if isinstance(value, int) or name in _VERBATIM_VALUES:
            return value
        if label := {"feature": FEATURE_LABELS, "unit": UNIT_LABELS}.get(name, {}).get(value):
            return self.format_message(label)
        return value.replace(".", self.decimal_mark) if _DECIMAL.fullmatch(value) else value


@cache
def load_language(code: str) -> Language:
    """Return the language `code`. English is the source language, and has no catalog."""
    return Language(
        code, gettext.translation(DOMAIN, LOCALE_DIRECTORY, [code], fallback=code == "en")
    )
