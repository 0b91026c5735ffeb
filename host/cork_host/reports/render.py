"""Rendering of Jinja templates, with escaped text and embedded images."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from cork_shared.core.message import Message
from cork_shared.i18n import Language, load_language
from cork_shared.types import Frame
from cork_shared.util.files import write_atomically


def create_environment(*extensions: str) -> Environment:
    """Return a Jinja environment for the report templates, with `extensions` loaded."""
    jinja = Environment(
        loader=PackageLoader("cork_host.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=extensions,
    )
    jinja.filters["percent"] = lambda fraction: f"{fraction:.1%}"
    jinja.filters["jpeg"] = jpeg_to_uri
    jinja.filters["english"] = load_language("en").format_message
    return jinja


def render_page(template: str, language: Language, **values: Any) -> bytes:
    """Render `template` with `values`, its text and numbers in `language`."""

    def format_sentence(message: Message) -> str:
        return f"{capitalize_first(language.format_message(message))}."

    jinja = create_environment()
    jinja.filters["number"] = language.format_number
    jinja.filters["percent"] = lambda fraction: f"{language.format_number(100 * fraction, 1)}%"
    jinja.filters["decimal"] = lambda text: text.replace(".", language.decimal_mark)
    jinja.filters["translate"] = language.format_message
    jinja.filters["sentence"] = format_sentence
    jinja.filters["capitalize"] = capitalize_first
    page = jinja.get_template(template).render(
        values, _=language.format_text, language=language.code
    )
    return page.encode(errors="replace")


def capitalize_first(text: str) -> str:
    """Return `text` with an upper-case first letter. Unlike `str.capitalize`, it keeps the rest."""
    return text[:1].upper() + text[1:]


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render `template` with `values`, and write the page atomically to `path`."""
    write_atomically(path, render_page(template, load_language("en"), **values))


def to_data_uri(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def jpeg_to_uri(jpeg: bytes) -> str:
    return to_data_uri("image/jpeg", jpeg)


def frame_to_uri(frame: Frame) -> str:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=88, subsampling=0)
    return jpeg_to_uri(buffer.getvalue())
