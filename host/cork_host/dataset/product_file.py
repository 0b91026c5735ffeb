"""A dataset's ids: `product.json`, reconciled with hand edits, or else derived from the names and
the rename history of format 2.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from cork_host.dataset import layout
from cork_host.dataset.layout import PRODUCT_FILE
from cork_host.util import text_input
from cork_host.util.file_errors import build_damaged_file_error, build_later_format_error
from cork_shared.core.errors import CorkError
from cork_shared.core.inputs import STOPPER_DIAMETER_UM
from cork_shared.products import (
    Grade,
    ProductDefinition,
    ProductId,
    create_grade_id,
    derive_product_id,
)
from cork_shared.util.files import write_atomically
from cork_shared.util.names import find_grade, normalize_name

HISTORY_FILE = ".former-names.json"
# What the history was when a rig last took the names. Undo left it alone.
SENT_HISTORY_FILE = ".names-sent.json"


class GradeChange(msgspec.Struct, frozen=True):
    before: tuple[str, ...]
    after: tuple[str, ...]
    # The new name of a renamed or merged grade, or None for one that was split.
    became: dict[str, str | None]

    def get_new_names(self, old_name: str) -> tuple[str, ...]:
        if new_name := self.became.get(old_name, old_name):
            return (new_name,)
        return tuple(name for name in self.after if name == old_name or name not in self.before)


class FormerNames(msgspec.Struct, frozen=True):
    folders: tuple[str, ...] = ()
    changes: tuple[GradeChange, ...] = ()


class History(NamedTuple):
    """Both are oldest first. The last directory name is the present one."""

    directory_names: tuple[str, ...]
    grades: tuple[tuple[Grade, ...], ...]


def read_history(directory: Path, file_name: str = HISTORY_FILE) -> History:
    """Return every name and list of grades that the dataset in `directory` had, with ids."""
    path = directory / file_name
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=FormerNames)
    except FileNotFoundError:
        stored = FormerNames()
    except (msgspec.DecodeError, UnicodeError) as error:
        raise build_damaged_file_error(path, error) from None
    states: list[tuple[Grade, ...]] = []
    for change in stored.changes:
        known_ids = {grade.name: grade.id for grade in (states[-1] if states else ())}
        for name in change.before:
            if name not in known_ids:
                known_ids[name] = create_grade_id(name, known_ids.values())
        before = tuple(Grade(known_ids[name], name) for name in change.before)
        sources = [
            (name, [grade.id for grade in before if name in change.get_new_names(grade.name)])
            for name in change.after
        ]
        after = ProductDefinition("", "", 0, before).with_grades(sources, seed=ascii(change))
        states += [before, after.grades]
    return History((*stored.folders, directory.absolute().name), tuple(states))


PRODUCT_FILE_FORMAT = 1


class _Header(msgspec.Struct):
    format: int


class _ProductFile(_Header):
    id: ProductId
    # The product's name when the file was written, which tells the original from a copy.
    name: str
    grades: tuple[Grade, ...]


def read_definition(directory: Path, grade_names: Sequence[str] | None = None) -> ProductDefinition:
    """Return the definition of the dataset in `directory`. Nothing is written.

    `grade_names` are its grades, best first; by default those in its `grades.txt`.
    """
    stored = _read_product_file(directory)
    if grade_names is None:
        grade_names = layout.read_list(directory, layout.GRADES_FILE)
    diameter_um = STOPPER_DIAMETER_UM
    if path := layout.find_text_file(directory, layout.DIAMETER_FILE):
        diameter_um = text_input.parse_diameter_um(text_input.read_text(path), path)
    grades = reconcile_grades(stored.grades, grade_names)
    return ProductDefinition(
        read_product_id(directory), get_product_name(directory), diameter_um, grades
    )


def read_product_id(directory: Path) -> str:
    """Return the dataset's id. A copy that lies beside its original is another product."""
    directory = directory.absolute()
    stored = _read_product_file(directory)
    claimants = {directory.name: stored}
    with suppress(OSError):
        for sibling in layout.list_subdirectories(directory.parent):
            with suppress(CorkError, OSError):
                if (other := _read_product_file(sibling)).id == stored.id:
                    claimants[sibling.name] = other

    def rank_claim(name: str) -> tuple[bool, bool, int, str]:
        has_file = (directory.parent / name / PRODUCT_FILE).exists()
        return not has_file, claimants[name].name != unquote(name), len(name), name

    if min(claimants, key=rank_claim) == directory.name:
        return stored.id
    return derive_product_id(stored.id, normalize_name(directory.name))


def get_product_name(directory: Path) -> str:
    return unquote(directory.absolute().name)


def encode_definition(definition: ProductDefinition) -> bytes:
    """Return the content of `product.json` for `definition`."""
    stored = _ProductFile(PRODUCT_FILE_FORMAT, definition.id, definition.name, definition.grades)
    return msgspec.json.format(msgspec.json.encode(stored)) + b"\n"


def save_definition(directory: Path, definition: ProductDefinition) -> None:
    """Write `product.json` outside the undo journal."""
    write_atomically(directory / PRODUCT_FILE, encode_definition(definition))


def pin_definition(directory: Path, definition: ProductDefinition) -> None:
    """Store ids that would otherwise be derived from names, before anything refers to them."""
    is_stored = (directory / PRODUCT_FILE).exists()
    if not (is_stored or (directory / HISTORY_FILE).exists()) or (
        _read_product_file(directory).id != definition.id
    ):
        save_definition(directory, definition)


def reconcile_grades(stored: Sequence[Grade], names: Sequence[str]) -> tuple[Grade, ...]:
    """Return grades called `names`, with the ids of `stored`.

    A known name keeps its id. A new name that stands where a vanished one stood is a rename, and
    any other is a new grade.
    """
    stored_keys, keys = (
        [normalize_name(grade.name) for grade in stored],
        list(map(normalize_name, names)),
    )
    ids = {key: grade.id for key, grade in zip(stored_keys, stored, strict=True)}
    for _, start, stop, new_start, new_stop in SequenceMatcher(
        None, stored_keys, keys
    ).get_opcodes():
        if stop - start == new_stop - new_start:
            for old_key, key in zip(stored_keys[start:stop], keys[new_start:new_stop], strict=True):
                if key not in ids and old_key not in keys:
                    ids[key] = ids[old_key]
    return _assign_ids(names, [ids.pop(key, None) for key in keys], stored)


def bind_grades(
    product: ProductDefinition, names: Sequence[str], directory: Path | None = None
) -> ProductDefinition:
    """Return `product` in the grades `names`, which were stored without ids.

    Each takes the id of the grade of that name: as the dataset in `directory` had it before format
    3, if it ever had exactly these grades, and otherwise as `product` has it now.
    """
    for grades in reversed(read_history(directory).grades if directory else ()):
        if tuple(grade.name for grade in grades) == tuple(names):
            return replace(product, grades=grades)
    indices = [find_grade(name, product.grade_names) for name in names]
    ids = [
        product.grades[index].id if index is not None and indices.count(index) == 1 else None
        for index in indices
    ]
    return replace(product, grades=_assign_ids(names, ids, product.grades))


def _assign_ids(
    names: Sequence[str], ids: Sequence[str | None], reserved: Sequence[Grade]
) -> tuple[Grade, ...]:
    """Return grades with `ids`, or with a new id that overlaps none of `reserved` for a None."""
    grades: list[Grade] = []
    for name, grade_id in zip(names, ids, strict=True):
        used_ids = (grade.id for grade in (*reserved, *grades))
        grades.append(Grade(grade_id or create_grade_id(name, used_ids), name))
    return tuple(grades)


def _read_product_file(directory: Path) -> _ProductFile:
    """Return the content of `product.json`, or else ids that are derived from names."""
    path = directory / PRODUCT_FILE
    try:
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if msgspec.json.decode(data, type=_Header).format > PRODUCT_FILE_FORMAT:
            raise build_later_format_error(path)
        return msgspec.json.decode(data, type=_ProductFile)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise build_damaged_file_error(path, error) from None
    except FileNotFoundError:
        history = read_history(directory)
        product_id = derive_product_id(normalize_name(history.directory_names[0]))
        grades = history.grades[-1] if history.grades else ()
        return _ProductFile(PRODUCT_FILE_FORMAT, product_id, get_product_name(directory), grades)
