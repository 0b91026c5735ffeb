"""Bring the catalogues up to date with the source, compile them, and list what is untranslated.

    python tools/translations.py

It also appends new ids and wordings of stored messages to `stored_messages.json`.
The compiled catalogues are committed, so that installing needs no tool.
"""

import ast
import io
import json
import re
import sys
from pathlib import Path
from string import Formatter

from babel.messages.extract import extract_from_file
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po, write_po

ROOT = Path(__file__).resolve().parent.parent
LOCALE_DIRECTORY = ROOT / "shared/cork_shared/i18n"
STORED_MESSAGES = ROOT / "shared/cork_shared/util/stored_messages.json"
CODES = ("pt", "es")
# All that can reach the panel, the workbench or the lot report.
SOURCES = (
    "shared/**/*.py",
    "shared/**/*.js",
    "device/**/*.py",
    "device/**/*.js",
    "host/**/*.py",
    "host/**/*.js",
    "host/cork_host/reports/templates/lot*.html",
    "host/cork_host/reports/templates/training.html",
)
PYTHON_MARKS = ("Message", "_", "language.format_text")
# A call of `_` and its string literal. Babel's lexer cannot parse nested template literals.
JAVASCRIPT_CALL = re.compile(r"""(?<![\w$])_\(\s*(?:("(?:[^"\\]|\\.)*")\s*[,)])?""")


def extract_javascript_messages(path):
    source, messages = path.read_text("utf-8"), []
    for call in JAVASCRIPT_CALL.finditer(source):
        if call[1] is None:
            line = source.count("\n", 0, call.start()) + 1
            sys.exit(f"{path}:{line}: this message is computed; write it as one literal")
        messages.append(json.loads(call[1]))
    return messages


def extract_messages(path):
    if path.suffix == ".js":
        return extract_javascript_messages(path)
    if path.suffix == ".html":
        options = {"silent": "false"}
        extracted = extract_from_file(
            "jinja2.ext:babel_extract", path, {"_": None}, options=options
        )
        return [message for _line, message, *_ in extracted]
    arguments = [
        node.args[0]
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in PYTHON_MARKS
    ]
    for text in arguments:
        if isinstance(text, ast.JoinedStr | ast.BinOp | ast.IfExp):
            sys.exit(f"{path}:{text.lineno}: this message is computed; write it as one literal")
    literals = (text for text in arguments if isinstance(text, ast.Constant))
    return [text.value for text in sorted(literals, key=lambda text: text.lineno)]


def list_source_paths():
    paths = (path for pattern in SOURCES for path in sorted(ROOT.glob(pattern), key=Path.as_posix))
    return [path for path in paths if "vendor" not in path.parts]


def extract_source_messages():
    """Return all templates in source order, which keeps a screen's messages together.

    Stored messages that the source no longer defines come last, since old files still show them.
    """
    messages = [message for path in list_source_paths() for message in extract_messages(path)]
    stored = [templates[-1] for templates in load_stored_messages().values()]
    return list(dict.fromkeys(messages + stored))


def load_stored_messages():
    return json.loads(STORED_MESSAGES.read_bytes())


def find_message_definitions(source):
    """Yield the id, or None, and the template of each literal `Message` in Python `source`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Name("Message"), args=[ast.Constant(template)]):
                ids = [
                    ast.literal_eval(keyword.value)
                    for keyword in node.keywords
                    if keyword.arg == "id"
                ]
                yield (ids[0] if ids else None), template


def list_message_definitions():
    paths = (path for path in list_source_paths() if path.suffix == ".py")
    return [pair for path in paths for pair in find_message_definitions(path.read_bytes())]


def update_stored_messages(table, definitions):
    """Return `table` with the new ids and wordings of `definitions`, and a list of errors."""
    table, errors, templates_by_id = dict(table), [], {}
    ids_by_template = {text: message_id for message_id in table for text in table[message_id]}
    for message_id, template in definitions:
        expected_id = ids_by_template.get(template, message_id)
        earlier_templates = [text for text in table.get(message_id, []) if text != template]
        if message_id != expected_id:
            errors.append(f"expected id={expected_id!r}, got {message_id!r}: {template}")
        elif templates_by_id.get(message_id, template) != template:
            errors.append(f"id={message_id!r} has two templates; give each its own id")
        elif not all(accepts_values_of(template, text) for text in earlier_templates):
            errors.append(
                f"id={message_id!r} needs a value that stored messages lack; use a new id"
            )
        elif message_id is not None:
            table[message_id] = [*earlier_templates, template]
            ids_by_template[template] = message_id
            templates_by_id[message_id] = template
    return table, errors


def accepts_values_of(template, earlier_template):
    """Return whether the values that fit `earlier_template` always fit `template`."""
    available = parse_placeholders(earlier_template)
    return parse_placeholders(template) <= available | {(name, "") for name, _ in available}


def get_po_path(code):
    return LOCALE_DIRECTORY / code / "LC_MESSAGES" / "corkgrade.po"


def load_refreshed_catalog(code, messages):
    """Return the catalog of language `code`, with the stored translations of exactly `messages`."""
    with get_po_path(code).open("rb") as file:
        catalog = read_po(file)
    translations = {message.id: message.string for message in catalog if not message.fuzzy}
    for text in [message.id for message in catalog if message.id]:
        del catalog[text]
    for text in messages:
        catalog.add(text, translations.get(text, ""))
    return catalog


def parse_placeholders(template):
    return {
        (name, format_spec)
        for _, name, format_spec, _ in Formatter().parse(template)
        if name is not None
    }


def find_catalog_errors(catalog):
    for message in filter(lambda message: message.id, catalog):
        if not message.string:
            yield f"untranslated: {message.id}"
        elif parse_placeholders(message.string) != parse_placeholders(message.id):
            yield f"the values in braces differ: {message.id}"


def encode_catalog(code, catalog):
    """Return the contents of the `.po` and the `.mo` file, by path."""
    po, mo = io.BytesIO(), io.BytesIO()
    for message in catalog:
        # Babel takes a percent sign for a placeholder.
        message.flags.discard("python-format")
    write_po(po, catalog, width=0)
    write_mo(mo, catalog)
    return {get_po_path(code): po.getvalue(), get_po_path(code).with_suffix(".mo"): mo.getvalue()}


def main():
    table, errors = update_stored_messages(load_stored_messages(), list_message_definitions())
    text = json.dumps(table, ensure_ascii=False, indent=1, sort_keys=True)
    STORED_MESSAGES.write_bytes(f"{text}\n".encode())
    for error in errors:
        print(f"{STORED_MESSAGES.relative_to(ROOT)}: {error}")
    messages, is_complete = extract_source_messages(), not errors
    for code in CODES:
        catalog = load_refreshed_catalog(code, messages)
        for path, content in encode_catalog(code, catalog).items():
            path.write_bytes(content)
        for catalog_error in find_catalog_errors(catalog):
            print(f"{get_po_path(code).relative_to(ROOT)}: {catalog_error}")
            is_complete = False
    return 0 if is_complete else 1


if __name__ == "__main__":
    sys.exit(main())
