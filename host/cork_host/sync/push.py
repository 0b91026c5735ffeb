"""Sends a product's model and definition to a rig."""

import secrets
from contextlib import ExitStack
from dataclasses import dataclass, replace

from cork_host.dataset import layout, product_file
from cork_host.journal import lock_workspace
from cork_host.product.directory import WorkspaceProduct, relocate_product, retry_if_renamed
from cork_host.product.editing import DatasetContents, encode_lines
from cork_host.product.retraining import compare_models, train_without_warnings
from cork_host.product.saved_model import (
    ModelComparison,
    build_outdated_model_error,
    require_current_model,
)
from cork_host.sync.client import RigClient
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_host.workspace.dataset_linking import link_namesake
from cork_host.workspace.product_catalog import ProductCatalog, load_product_catalog
from cork_host.workspace.store import STORE_FILE_NAME, open_store
from cork_shared.core.message import Message
from cork_shared.core.model import load_model
from cork_shared.products import ProductDefinition, ProductLink, ProductLinks, get_roots
from cork_shared.protocol.inventory import Product
from cork_shared.protocol.requests import CreateProduct, EditProduct, Flash, GetStatus
from cork_shared.protocol.status import Snapshot
from cork_shared.util.files import write_atomically
from cork_shared.util.names import normalize_name


@dataclass(frozen=True)
class RigEdit:
    """Gives `rig_product` the dataset's `definition`. `link` joins their ids, if those differ."""

    rig_product: Product
    definition: ProductDefinition
    link: ProductLink | None

    @property
    def changes_names(self) -> bool:
        """Whether the rig's name or grades differ from the dataset's."""
        links = ProductLinks([self.link] if self.link else [])
        rig_definition = links.resolve_definition(self.rig_product.definition)
        return rig_definition.name != self.definition.name or (
            bool(self.definition.grades) and rig_definition.grades != self.definition.grades
        )


def plan_edit(product: WorkspaceProduct, status: Snapshot) -> RigEdit | None:
    """Return the edit of the rig's product that is `product`, or None if the rig has none.

    That is the one whose id resolves to the dataset's, or else a namesake without a dataset.
    """
    definition = DatasetContents(product).definition
    with ExitStack() as stack:
        has_store = (product.root / STORE_FILE_NAME).is_file()
        store = stack.enter_context(open_store(product.root)) if has_store else None
        catalog = load_product_catalog(product.root, store)
    for candidate in sorted(status.products, key=lambda candidate: candidate.id != definition.id):
        if catalog.links.resolve_product_id(candidate.id) == definition.id:
            return RigEdit(candidate, definition, _flatten_links(catalog, candidate.definition))
    for candidate in status.products:
        is_namesake = normalize_name(candidate.name) == normalize_name(definition.name)
        if is_namesake and not catalog.get_directory(candidate.id):
            return RigEdit(candidate, definition, link_namesake(candidate.definition, definition))
    return None


def compare_with_rig(
    product: WorkspaceProduct, rig: RigClient, progress: Progress = NO_PROGRESS
) -> ModelComparison | None:
    """Compare the product's model with the rig's. Return None if the rig has none for it."""

    def compare_located(product: WorkspaceProduct) -> ModelComparison | None:
        summary = require_current_model(product).summary
        edit = plan_edit(product, rig.execute(GetStatus()))
        if not (edit and edit.rig_product.model):
            return None
        if summary and summary.imported_from:
            reason = Message("this model was imported, so there are no samples to compare them on")
            return ModelComparison("unknown", reason, 0, 0, 0)
        rig_model = load_model(rig.get_file(edit.rig_product.model.file))
        return compare_models(
            DatasetContents(product), rig_model, train_without_warnings(product, progress)
        )

    return retry_if_renamed(product, compare_located)


def send_model(product: WorkspaceProduct, rig: RigClient, model_id: str) -> Message:
    """Send the saved model, which must be `model_id`, with the product's current names."""
    status = rig.execute(GetStatus())
    saved_model, definition, edit = retry_if_renamed(
        product,
        lambda located: (
            require_current_model(located),
            DatasetContents(located).definition,
            plan_edit(located, status),
        ),
    )
    if saved_model.model.model_id != model_id:
        raise build_outdated_model_error()
    if edit is None and _is_unused_default(status):
        link = ProductLink(status.product.id, definition.id, {})
        edit = RigEdit(status.product, definition, link)
    if edit:
        rig.execute(
            Flash(saved_model.blob, edit.rig_product.name, edit=_prepare_request(product, edit))
        )
    else:
        _pin_definition(product)
        grade_ids = tuple(grade.id for grade in definition.grades)
        attributes = definition.name, definition.grade_names, definition.diameter_um
        rig.execute(CreateProduct(*attributes, id=definition.id, grade_ids=grade_ids))
        rig.execute(Flash(saved_model.blob, definition.name))
    return Message("The model passed its checks on {rig}.", rig=status.rig)


def send_names(product: WorkspaceProduct, rig: RigClient) -> Message:
    """Send the product's definition. The rig's samples, calibration, bins and model follow it."""
    status = rig.execute(GetStatus())
    if (edit := plan_edit(product, status)) and edit.changes_names:
        rig_definition = ProductLinks([edit.link] if edit.link else []).resolve_definition(
            edit.rig_product.definition
        )
        grades = edit.definition.grades or rig_definition.grades
        definition = replace(edit.definition, grades=grades, diameter_um=rig_definition.diameter_um)
        rig.execute(_prepare_request(product, replace(edit, definition=definition)))
    return Message("{rig} has the new names.", rig=status.rig)


def _prepare_request(product: WorkspaceProduct, edit: RigEdit) -> EditProduct:
    """Return the request, with its key recorded so that no pull takes it for the rig's own edit."""
    key = secrets.token_hex(6)
    _pin_definition(product)
    # Nothing is ever pulled into a dataset that is opened by itself.
    if product.root != product.directory:
        with open_store(product.root, create=True) as store, store.database:
            store.database.execute("INSERT INTO handled VALUES (?)", (key,))
    return EditProduct(edit.definition, key, edit.link)


def _pin_definition(product: WorkspaceProduct) -> None:
    with lock_workspace(product.root):
        contents = DatasetContents(relocate_product(product))
        product_file.pin_definition(contents.directory, contents.definition)
        if contents.dataset.is_order_inferred:
            write_atomically(
                contents.directory / layout.GRADES_FILE, encode_lines(contents.grades) or b""
            )


def _flatten_links(catalog: ProductCatalog, source: ProductDefinition) -> ProductLink | None:
    """Return one link from `source` to its canonical product, or None if it is canonical."""
    roots = sorted({root for grade in source.grades for root in get_roots(grade.id)})
    grade_ids = {root: catalog.links.resolve_grade_id(source.id, root) for root in roots}
    target_id = catalog.links.resolve_product_id(source.id)
    return ProductLink(source.id, target_id, grade_ids) if target_id != source.id else None


def _is_unused_default(status: Snapshot) -> bool:
    """Return whether the rig's product is its unused default, which may take any definition."""
    has_samples = any(status.samples.values()) or any(status.collected.values())
    return status.product.follows_model and not (has_samples or status.model)
