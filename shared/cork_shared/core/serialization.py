"""The `.cork` container and its bounds-checked fields. See docs/reference/model-format.md."""

import binascii
import struct

from cork_shared.core.errors import ModelError

INT64_MAX = (1 << 63) - 1
INTEGER_BYTES = 8
MAX_TEXT_BYTES = 1024
MAX_SECTIONS = 32


def make_damage_error(cause: str) -> ModelError:
    return ModelError("the model is damaged (" + cause + "); copy it again or train it again")


class Writer:
    """Serializes little-endian signed 64-bit integers, and length-prefixed bytes and strings."""

    def __init__(self) -> None:
        self.data = bytearray()

    def write_integers(self, values: "list[int]") -> None:
        for value in values:
            # MicroPython would wrap it silently.
            if abs(value) > INT64_MAX:
                raise ModelError("a parameter does not fit in 64 bits; check the samples")
            self.data.extend(struct.pack("<q", value))

    def write_integer(self, value: int) -> None:
        self.write_integers([value])

    def write_bytes(self, data: bytes) -> None:
        self.write_integer(len(data))
        self.data.extend(data)

    def write_string(self, text: str) -> None:
        self.write_bytes(text.encode())

    def write_strings(self, texts: "list[str]") -> None:
        self.write_integer(len(texts))
        for text in texts:
            self.write_string(text)

    def write_sections(self, sections: "dict[str, bytes]") -> None:
        self.write_integer(len(sections))
        # MicroPython's dictionaries keep no order.
        for tag in sorted(sections):
            self.write_string(tag)
            self.write_bytes(sections[tag])


class Reader:
    """Parses what `Writer` wrote. Reads are bounds-checked, so a loaded model cannot fail later."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0

    def _consume(self, size: int) -> bytes:
        if self._offset + size > len(self._data):
            raise make_damage_error("a section ends early")
        self._offset += size
        return self._data[self._offset - size : self._offset]

    def read_integers(
        self, count: int, low: int = -INT64_MAX, high: int = INT64_MAX
    ) -> "list[int]":
        values = list(struct.unpack("<" + str(count) + "q", self._consume(count * INTEGER_BYTES)))
        if values and (min(values) < low or max(values) > high):
            raise make_damage_error("a number is out of range")
        return values

    def read_integer(self, low: int = -INT64_MAX, high: int = INT64_MAX) -> int:
        return self.read_integers(1, low, high)[0]

    def read_bytes(self, max_bytes: int = INT64_MAX) -> bytes:
        return self._consume(self.read_integer(0, max_bytes))

    def read_string(self) -> str:
        try:
            return self.read_bytes(MAX_TEXT_BYTES).decode()
        except UnicodeError:
            raise make_damage_error("a name is not UTF-8") from None

    def read_strings(self, min_count: int, max_count: int) -> "list[str]":
        return [self.read_string() for _ in range(self.read_integer(min_count, max_count))]

    def read_sections(self) -> "dict[str, bytes]":
        sections = {}
        for _ in range(self.read_integer(0, MAX_SECTIONS)):
            tag = self.read_string()
            sections[tag] = self.read_bytes()
        return sections

    def read_choice(self, choices: "tuple[str, ...]", description: str) -> str:
        """Return the next string, which must be in `choices`. `description` names it in errors."""
        text = self.read_string()
        if text not in choices:
            raise ModelError(
                f"the model uses the {description} '{text}', and this version knows only "
                + ", ".join(choices)
                + "; upgrade Corkgrade here"
            )
        return text

    def require_end(self) -> None:
        if self._offset != len(self._data):
            raise make_damage_error("a section is too long")


MAGIC = b"CORK"
FORMAT_VERSION = 3
MAX_MODEL_BYTES = 1 << 20
_HEADER = "<4sII"
_HEADER_BYTES = 12
_CHECKSUM_BYTES = 4


def pack_sections(sections: "dict[str, bytes]") -> bytes:
    """Return the bytes of a `.cork` file that holds the tagged `sections`."""
    body = Writer()
    body.write_sections(sections)
    size = _HEADER_BYTES + len(body.data) + _CHECKSUM_BYTES
    if size > MAX_MODEL_BYTES:
        raise ModelError("the model would be over the limit of 1 MiB; train on fewer pieces")
    content = struct.pack(_HEADER, MAGIC, FORMAT_VERSION, size) + bytes(body.data)
    return content + struct.pack("<I", binascii.crc32(content))


def _parse_container(blob: bytes) -> "tuple[int, bytes]":
    if len(blob) > MAX_MODEL_BYTES:
        raise ModelError("over the limit of 1 MiB for a model; choose a .cork file")
    if not blob:
        raise make_damage_error("the file is empty")
    if blob[: len(MAGIC)] != MAGIC:
        raise ModelError("not a Corkgrade model; choose a .cork file written by 'cork train'")
    if len(blob) < _HEADER_BYTES + _CHECKSUM_BYTES:
        raise make_damage_error("it is cut off")
    _, version, size = struct.unpack(_HEADER, blob[:_HEADER_BYTES])
    if size != len(blob):
        raise make_damage_error(f"it has {len(blob)} bytes and should have {size}")
    content = blob[:-_CHECKSUM_BYTES]
    if struct.unpack("<I", blob[-_CHECKSUM_BYTES:])[0] != binascii.crc32(content):
        raise make_damage_error("its checksum is wrong")
    if not 1 <= version <= FORMAT_VERSION:
        raise ModelError(
            f"the model has format {version}, and this version reads up to format {FORMAT_VERSION}"
            + "; upgrade Corkgrade here"
        )
    return version, content[_HEADER_BYTES:]


def unpack_sections(blob: bytes) -> "tuple[int, dict[str, bytes]]":
    """Return the format version and the sections by tag. Raises `ModelError` for a bad `blob`."""
    version, data = _parse_container(blob)
    body = Reader(data)
    sections = body.read_sections()
    body.require_end()
    return version, sections
