"""Links a rig's product to a dataset when the workspace does not know the product's id."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path

from cork_host.dataset import layout, product_file
from cork_host.journal import FOLDER as JOURNAL_DIRECTORY
from cork_host.workspace.product_catalog import ProductCatalog
from cork_host.workspace.store import LEGACY_NOTES_FILE_NAME, STORE_FILE_NAME
from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.products import (
    ProductDefinition,
    ProductLink,
    create_grade_id,
    get_roots,
    merge_grade_ids,
)
from cork_shared.util.files import create_directory, write_atomically
from cork_shared.util.names import escape_path_component, normalize_name
from cork_shared.util.typed_json import ValidationError

_MAX_NAME_BYTES = 240


def check_pull_directory(root: Path) -> None:
    """Reject a dataset, in which `cork train` would take the pulled samples for a grade."""
    if not root.is_dir():
        return
    is_workspace = (root / STORE_FILE_NAME).exists() or (root / JOURNAL_DIRECTORY).exists()
    if layout.find_text_file(root, layout.GRADES_FILE) or (not is_workspace and _has_photos(root)):
        raise CorkError(
            Message("{path}: holds other photos; pull into a folder of its own", path=str(root))
        )


def find_namesake(
    catalog: ProductCatalog, product: ProductDefinition, match_grades: bool = True
) -> ProductDefinition | None:
    """Return a dataset with the name and diameter of `product`, or None.

    With `match_grades`, the grades of one must also all be among those of the other.
    """
    for dataset in catalog.datasets.values():
        directory = catalog.directories[dataset.id]
        has_diameter = layout.find_text_file(directory, layout.DIAMETER_FILE)
        if not is_named_after(dataset.name, product.name) or (
            has_diameter and dataset.diameter_um != product.diameter_um
        ):
            continue
        # Without grades.txt, any subdirectory may be a grade of the owner's.
        has_unlisted_grades = not dataset.grades and any(directory.glob("[!._]*/"))
        match_count = max(len(_match_names(product, dataset)), _count_overlaps(product, dataset))
        is_compatible = match_count >= min(len(product.grades), len(dataset.grades))
        if not match_grades or (is_compatible and not has_unlisted_grades):
            return dataset
    return None


def link_namesake(source: ProductDefinition, target: ProductDefinition) -> ProductLink:
    """Return a link that matches the grades by name, or by id where that matches more of them."""
    ids_by_name = _match_names(source, target)
    ids_agree = all(ids_by_name.get(grade.name, grade.id) == grade.id for grade in source.grades)
    if ids_agree or _count_overlaps(source, target) > len(ids_by_name):
        return ProductLink(source.id, target.id, {})
    return build_link(source, target, ids_by_name)


def build_link(
    source: ProductDefinition, target: ProductDefinition, ids_by_name: Mapping[str, str]
) -> ProductLink:
    """Return a link that maps the grades in `ids_by_name`, and keeps the others apart."""
    used_ids = [grade.id for grade in (*target.grades, *source.grades)] + [*ids_by_name.values()]
    matched_ids = [grade.id for grade in source.grades if grade.name in ids_by_name]
    reserved_ids = *(grade.id for grade in target.grades), *ids_by_name.values(), *matched_ids
    reserved_roots = {root for grade_id in reserved_ids for root in get_roots(grade_id)}
    target_ids: dict[str, list[str]] = {}
    for grade in source.grades:
        target_id = ids_by_name.get(grade.name)
        if target_id is None and get_roots(grade.id) & reserved_roots:
            used_ids.append(target_id := create_grade_id(grade.name, used_ids))
        for root in get_roots(grade.id):
            target_ids.setdefault(root, []).append(target_id or root)
    grade_ids = {root: merge_grade_ids(ids) for root, ids in sorted(target_ids.items())}
    return ProductLink(
        source.id,
        target.id,
        {root: grade_id for root, grade_id in grade_ids.items() if root != grade_id},
    )


def create_dataset(root: Path, product: ProductDefinition) -> None:
    """Create an empty dataset with the id of `product`. Its name is numbered if it is taken."""
    reserved_names = (
        *(path.name for path in root.iterdir()),
        f"{STORE_FILE_NAME}-journal",
        LEGACY_NOTES_FILE_NAME,
    )
    used_keys = set(map(normalize_name, reserved_names))
    names = (product.name + (f" ({number})" if number > 1 else "") for number in count(1))
    name = next(name for name in names if normalize_name(to_directory_name(name)) not in used_keys)
    create_directory(directory := root / to_directory_name(name))
    product_file.save_definition(directory, replace(product, name=name, grades=()))
    if product.diameter_um:
        write_atomically(
            directory / layout.DIAMETER_FILE, f"{product.diameter_um / 1000:g}\n".encode()
        )


def is_named_after(dataset_name: str, product_name: str) -> bool:
    """Return whether `dataset_name` is `product_name`, with or without a number such as `(2)`."""
    pattern = rf"{re.escape(normalize_name(product_name))}( \(\d+\))?"
    return bool(re.fullmatch(pattern, normalize_name(dataset_name)))


def to_directory_name(name: str) -> str:
    """Return the directory name for `name`, which came from a rig and is untrusted."""
    if (
        not name
        or not name.isprintable()
        or len(escape_path_component(name).encode()) > _MAX_NAME_BYTES
    ):
        raise ValidationError(f"{name[:40]!r} is not a valid directory name")
    return escape_path_component(name)


def _match_names(source: ProductDefinition, target: ProductDefinition) -> dict[str, str]:
    grades_by_name = {name: target.get_grade(name) for name in source.grade_names}
    return {name: grade.id for name, grade in grades_by_name.items() if grade}


def _count_overlaps(source: ProductDefinition, target: ProductDefinition) -> int:
    """Return how many grades of the product with fewer grades overlap one of the other's."""
    fewer, more = sorted((source, target), key=lambda product: len(product.grades))
    return sum(bool(more.find_overlapping_grades(grade.id)) for grade in fewer.grades)


def _has_photos(root: Path) -> bool:
    from cork_shared.photos.discovery import SUFFIXES  # NumPy is slow to load.

    return any(path.suffix.lower() in SUFFIXES for path in root.glob("[!.]*/*"))
