"""The products of a workspace: which ids are one product, and what it is called today."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cork_host.dataset import layout, product_file
from cork_shared.core.errors import CorkError
from cork_shared.core.model import Model
from cork_shared.events.schema import ProductChange, Setup
from cork_shared.events.store import EventStore
from cork_shared.products import (
    ProductDefinition,
    ProductLink,
    ProductLinks,
    derive_product_id,
    get_model_definition,
    get_roots,
    merge_grade_ids,
)
from cork_shared.util.names import normalize_name


class ProductCatalog:
    """A snapshot. A dataset's id is always canonical, whichever way the links point."""

    def __init__(self, directories: Iterable[Path], stores: Sequence[EventStore]) -> None:
        self._stores = stores
        # Both are keyed by product id.
        self.directories: dict[str, Path] = {}
        self.datasets: dict[str, ProductDefinition] = {}
        # One for each dataset whose text files cannot be read. It has no entry above.
        self.errors: list[CorkError] = []
        for directory in directories:
            try:
                with suppress(FileNotFoundError):
                    definition = product_file.read_definition(directory)
                    self.datasets.setdefault(definition.id, definition)
                    self.directories.setdefault(definition.id, directory)
            except CorkError as error:
                self.errors.append(error)
        links = [link for store in stores for _, link in store.list_records(ProductLink)]
        self.links = ProductLinks(self._orient_links(links))

    def get_current(self, product_id: str) -> ProductDefinition | None:
        """Return the product with canonical ids and today's names, or None if it is unknown.

        That is its dataset's definition, or else the latest in the events. A dataset may list only
        some of a rig's grades.
        """
        canonical_id = self.links.resolve_product_id(product_id)
        return self.datasets.get(canonical_id) or self._logged_definitions.get(canonical_id)

    def get_directory(self, product_id: str) -> Path | None:
        return self.directories.get(self.links.resolve_product_id(product_id))

    def find_by_name(self, name: str) -> ProductDefinition | None:
        """Return the dataset called `name`, or else the latest such product in the events."""
        logged_products = (
            product
            for product in self._logged_definitions.values()
            if product.id not in self.datasets
        )
        products = (*self.datasets.values(), *reversed(list(logged_products)))
        return next(
            (
                product
                for product in products
                if normalize_name(product.name) == normalize_name(name)
            ),
            None,
        )

    def bind_model(self, model: Model, product_name: str | None = None) -> ProductDefinition:
        """Return the definition, in the grades of `model`, of the product that it grades.

        A model that carries ids is of that product, unless `product_name` names another known one.
        Otherwise its grades are bound by name to those of the product called `product_name`.
        """
        named_product = self.find_by_name(product_name) if product_name else None
        if model_definition := get_model_definition(model):
            current = self.get_current(model_definition.id)
            if named_product is None or named_product.id == self.links.resolve_product_id(
                model_definition.id
            ):
                return replace(
                    model_definition,
                    name=current.name if current else product_name or model_definition.name,
                )
        name, diameter_um = product_name or "", model.feature_config.diameter_um
        product = named_product or ProductDefinition(
            derive_product_id(normalize_name(name)), name, 0, ()
        )
        bound_definition = product_file.bind_grades(
            product, model.grades, self.directories.get(product.id)
        )
        return replace(bound_definition, diameter_um=diameter_um)

    def _orient_links(self, links: Sequence[ProductLink]) -> Iterator[ProductLink]:
        """Yield `links` so that each id that is connected to a dataset resolves to the nearest."""
        connected_ids = set(self.datasets)
        while True:
            outgoing = [link for link in links if link.source_id not in connected_ids]
            pending = [link for link in outgoing if link.target_id in connected_ids] or [
                self._invert_link(link)
                for link in links
                if link.source_id in connected_ids and link.target_id not in connected_ids
            ]
            yield from pending or outgoing
            if not pending:
                return
            connected_ids.update(link.source_id for link in pending)

    def _invert_link(self, link: ProductLink) -> ProductLink:
        definitions = (*self._all_definitions, *self.datasets.values())
        grades = (
            grade
            for definition in definitions
            if definition.id == link.source_id
            for grade in definition.grades
        )
        source_roots: dict[str, list[str]] = {}
        for source_root in {root for grade in grades for root in get_roots(grade.id)}:
            for root in get_roots(link.grade_ids.get(source_root, source_root)):
                source_roots.setdefault(root, []).append(source_root)
        grade_ids = {root: merge_grade_ids(roots) for root, roots in source_roots.items()}
        return ProductLink(link.target_id, link.source_id, grade_ids)

    @cached_property
    def _all_definitions(self) -> list[ProductDefinition]:
        """Each definition in the events as it was logged, oldest first."""
        return [
            definition
            for store in self._stores
            for _, record in store.list_records(Setup, ProductChange)
            if isinstance(record, Setup | ProductChange)
            for definition in (
                [record.definition] if isinstance(record, Setup) else [record.before, record.after]
            )
        ]

    @cached_property
    def _logged_definitions(self) -> dict[str, ProductDefinition]:
        """The latest definition of each product in the events, by canonical id, oldest first."""
        definitions: dict[str, ProductDefinition] = {}
        for definition in map(self.links.resolve_definition, self._all_definitions):
            definitions.pop(definition.id, None)
            definitions[definition.id] = definition
        return definitions


def load_product_catalog(root: Path, store: EventStore | None) -> ProductCatalog:
    """Return the catalog of workspace `root`. `store` must stay open while it is in use."""
    return ProductCatalog(layout.list_product_directories(root), [store] if store else [])
