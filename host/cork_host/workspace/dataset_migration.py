"""Migrates the name-based references of formats 1 and 2 to product and grade ids."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cork_host.dataset import layout
from cork_host.dataset.product_file import HISTORY_FILE, SENT_HISTORY_FILE, read_history
from cork_host.workspace.dataset_linking import build_link, is_named_after
from cork_host.workspace.product_catalog import ProductCatalog, load_product_catalog
from cork_host.workspace.sample_filing import list_samples, resolve_grade
from cork_host.workspace.store import WorkspaceStore, get_time_ms
from cork_shared.core.errors import CorkError
from cork_shared.events.schema import ProductChange, Renaming, Setup, derive_definition
from cork_shared.products import Grade, ProductDefinition, ProductLink
from cork_shared.util.migrations import execute_script
from cork_shared.util.names import escape_path_component, normalize_name

_SCHEMA_CHANGES = """
ALTER TABLE placed DROP COLUMN folder;
ALTER TABLE placed ADD COLUMN directory TEXT;
ALTER TABLE placed ADD COLUMN grade_id TEXT;
DROP TABLE products
"""


class _LegacyDataset:
    """A dataset with every directory name and list of grades that it had, oldest first."""

    def __init__(self, directory: Path, definition: ProductDefinition) -> None:
        self.directory, self.definition = directory, definition
        self.name_keys: set[str] = set()
        self._states: list[tuple[Grade, ...]] = []
        for file_name in SENT_HISTORY_FILE, HISTORY_FILE:
            with suppress(CorkError):
                history = read_history(directory, file_name)
                self.name_keys.update(map(normalize_name, history.directory_names))
                self._states += history.grades
        self._states.append(definition.grades)

    def match_grades(self, names: Sequence[str]) -> dict[str, str]:
        """Return the ids of `names` in the latest list of grades that is the most like them."""

        def rate_state(grades: tuple[Grade, ...]) -> tuple[int, bool]:
            state_names = tuple(grade.name for grade in grades)
            return -len(set(state_names) ^ set(names)), state_names == tuple(names)

        state = replace(self.definition, grades=max(reversed(self._states), key=rate_state))
        return {name: grade.id for name in names if (grade := state.get_grade(name))}

    def is_compatible(self, product: ProductDefinition) -> bool:
        has_diameter = layout.find_text_file(self.directory, layout.DIAMETER_FILE)
        min_grade_count = min(len(product.grades), *map(len, self._states))
        return (
            (not has_diameter or self.definition.diameter_um == product.diameter_um)
            and any(
                is_named_after(key, escape_path_component(product.name)) for key in self.name_keys
            )
            and len(self.match_grades(product.grade_names)) >= min_grade_count
        )


def migrate_datasets(root: Path, store: WorkspaceStore) -> None:
    """Link each logged product to its dataset, inside the migration's transaction.

    No file is written; `dataset.product_file` derives the datasets' own ids.
    """
    directory_names = dict(store.database.execute("SELECT product, folder FROM products"))
    execute_script(store.database, _SCHEMA_CHANGES)
    catalog = load_product_catalog(root, None)
    datasets = [
        _LegacyDataset(catalog.directories[product_id], definition)
        for product_id, definition in catalog.datasets.items()
    ]
    for product in _list_legacy_products(store):
        key = json.dumps([normalize_name(product.name), product.grade_names, product.diameter_um])
        first_name = directory_names.get(key, "")
        candidates = (
            *(dataset for dataset in datasets if dataset.directory.name == first_name),
            *(dataset for dataset in datasets if normalize_name(first_name) in dataset.name_keys),
            *(dataset for dataset in datasets if dataset.is_compatible(product)),
        )
        for dataset in candidates[:1]:
            ids_by_name = dataset.match_grades(product.grade_names)
            store.append(build_link(product, dataset.definition, ids_by_name), get_time_ms())
    _record_placements(store, load_product_catalog(root, store))


def convert_renaming(
    renaming: Renaming, rig_before: str, rig_after: str
) -> tuple[ProductChange, ProductLink]:
    """Return `renaming` as a change in the old ids, and the link to those from the new setups' ids.

    `rig_before` and `rig_after` are the rig's names, on which the ids of old setups depend.
    """
    diameter_um = renaming.diameter_um
    before = derive_definition(rig_before, renaming.product, renaming.grades, diameter_um)
    sources = [
        (name, [grade.id for grade in before.grades if name in renaming.became.get(grade.name, ())])
        for name in renaming.new_grades
    ]
    after = replace(before.with_grades(sources, seed=ascii(renaming)), name=renaming.new_product)
    logged_definition = derive_definition(rig_after, after.name, after.grade_names, diameter_um)
    link = build_link(logged_definition, after, {grade.name: grade.id for grade in after.grades})
    return ProductChange(before, after, renaming.key), link


def _list_legacy_products(store: WorkspaceStore) -> list[ProductDefinition]:
    """Return the setups' definitions, and those that followed renamings have given their rigs."""
    handled_ids = {event_id for (event_id,) in store.database.execute("SELECT entry FROM handled")}
    rigs: dict[str, None] = {}
    products: dict[str, ProductDefinition] = {}
    for event, record in store.list_records(Setup, Renaming):
        if isinstance(record, Setup):
            rigs[record.rig] = None
            products[record.definition.id] = record.definition
        elif isinstance(record, Renaming) and event.id in handled_ids:
            for rig in rigs:
                old = derive_definition(rig, record.product, record.grades, record.diameter_um)
                new = derive_definition(rig, record.new_product, record.new_grades, old.diameter_um)
                if old.id in products:
                    products[new.id] = new
    return list(products.values())


def _record_placements(store: WorkspaceStore, catalog: ProductCatalog) -> None:
    """Record each sample as filed under its current grade. An ambiguous one is never moved."""
    for sample in list_samples(store):
        dataset = catalog.datasets.get(catalog.links.resolve_product_id(sample.product.id))
        if dataset and sample.grade:
            source = catalog.links.resolve_definition(sample.product)
            if grade := resolve_grade(dataset, source, sample.grade):
                query = "UPDATE placed SET directory = ?, grade_id = ? WHERE piece = ?"
                store.database.execute(
                    query, (escape_path_component(grade.name), grade.id, sample.id)
                )
