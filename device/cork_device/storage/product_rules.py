"""Validates and edits a product. Its samples, bins and models follow the ids of its grades."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from cork_shared.core.errors import RequestRejectedError
from cork_shared.core.inputs import MAX_DIAMETER_UM, MIN_DIAMETER_UM, STOPPER_DIAMETER_UM
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.products import (
    Grade,
    ProductLinks,
    create_grades,
    create_product_id,
    has_overlap,
    is_subset,
    merge_grade_ids,
)
from cork_shared.protocol.inventory import (
    TRADE_GRADES,
    Product,
    StoredModel,
    normalize_grade_names,
    validate_name,
)
from cork_shared.protocol.requests import EditProduct
from cork_shared.util.names import normalize_name

MAX_BIN = 12


def with_bins(product: Product, bins: Sequence[int] | None) -> Product:
    """By default each grade has a bin of its own, the best grade bin 1."""
    count = len(product.grades)
    chosen = tuple(range(1, count + 1) if bins is None else bins)
    if len(chosen) != count or not all(1 <= number <= MAX_BIN for number in chosen):
        raise RequestRejectedError(
            Message(
                "give one bin from 1 to {most} for each of the {count} grades",
                most=MAX_BIN,
                count=count,
            )
        )
    return replace(product, bins=chosen)


def assign_bins(product: Product, grades: Sequence[Grade]) -> tuple[int, ...]:
    """Return the bins of `grades`, which replace the grades of `product`.

    Merged grades keep the better one's bin, and the better part of a split grade keeps its bin.
    Any other grade gets the bin of a grade that it replaces, or else the lowest free one.
    """
    taken_over = [
        [old.name for old in product.definition.grades if has_overlap(old.id, new.id)]
        for new in grades
    ]
    unclaimed = dict(zip(product.grades, product.bins, strict=True))
    kept: list[int | None] = []
    for old_grades in taken_over:
        claimed = [unclaimed.pop(g) for g in product.grades if g in old_grades and g in unclaimed]
        kept.append(claimed[0] if claimed else None)
    replaced = iter(unclaimed.values())
    kept = [
        number or (None if old_grades else next(replaced, None))
        for number, old_grades in zip(kept, taken_over, strict=True)
    ]
    free = (number for number in range(1, MAX_BIN + 1) if number not in kept)
    return tuple(number or next(free) for number in kept)


MAX_PRODUCT_COUNT = 100


def create_default_product() -> Product:
    product = create_product("Cork", TRADE_GRADES, STOPPER_DIAMETER_UM)
    return replace(product, follows_model=True, default_grades=True)


def create_product(
    name: str,
    grades: Sequence[str],
    diameter_um: int,
    bins: Sequence[int] | None = None,
    existing_names: Sequence[str] = (),
    product_id: str | None = None,
    grade_ids: Sequence[str] | None = None,
) -> Product:
    """Return a validated product, by default with new ids. `existing_names` are its grades."""
    names = normalize_grade_names(grades, existing_names)
    if not MIN_DIAMETER_UM <= diameter_um <= MAX_DIAMETER_UM:
        raise RequestRejectedError(Message("the diameter must lie between 5 and 100 mm"))
    ids = tuple([grade.id for grade in create_grades(names)] if grade_ids is None else grade_ids)
    if len(ids) != len(names) or any(has_overlap(*pair) for pair in combinations(ids, 2)):
        raise RequestRejectedError(
            Message("a product needs 2 to 12 grades, each with its own name")
        )
    product_id = product_id or create_product_id()
    product = Product(validate_name(name), names, diameter_um, (), id=product_id, grade_ids=ids)
    return with_bins(product, bins)


def require_unique(products: Iterable[Product], new: Product) -> None:
    """Raise `RequestRejectedError` if one of `products` has the name or the id of `new`."""
    for product in products:
        if normalize_name(product.name) == normalize_name(new.name) or product.id == new.id:
            raise RequestRejectedError(
                Message("there is a product {product} already; pick it", product=product.name)
            )


def follow_model(product: Product, model: Model) -> Product:
    """Return a new rig's default `product` with the grades and the diameter of `model`."""
    if tuple(model.grades) != product.grades:
        new = create_product(product.name, model.grades, product.diameter_um)
        # Before the first model the rig has sorted nothing, so no bin is in use yet.
        if product.model or product.previous_model:
            new = replace(new, bins=assign_bins(product, new.definition.grades))
        product = replace(product, grades=new.grades, grade_ids=new.grade_ids, bins=new.bins)
    if product.calibration is None and product.diameter_um != model.feature_config.diameter_um:
        product = replace(
            product, diameter_um=model.feature_config.diameter_um, id=create_product_id()
        )
    return product


def require_compatible_model(product: Product, stored: StoredModel, model: Model) -> None:
    if not _has_grades(product, stored, model):
        raise RequestRejectedError(
            Message(
                "the model's grades ({theirs}) are not those of product {product} ({ours}); "
                "pick another product, or make one with 'cork product create NAME --like MODEL'",
                theirs=", ".join(model.grades),
                product=product.name,
                ours=", ".join(product.grades),
            )
        )
    if model.feature_config.diameter_um != product.diameter_um:
        raise RequestRejectedError(
            Message(
                "the model is for pieces of {theirs} mm, but product {product} is {ours} mm; "
                "train with the right diameter, or pick or create another product",
                theirs=f"{model.feature_config.diameter_um / 1000:g}",
                product=product.name,
                ours=f"{product.diameter_um / 1000:g}",
            )
        )


def _has_grades(product: Product, stored: StoredModel, model: Model) -> bool:
    if stored.grade_ids:
        has_all = all(map(product.definition.find_overlapping_grades, stored.grade_ids))
        return has_all and len(stored.grade_ids) == len(model.grades)
    # A model may lack grades that had no samples, but may not add or reorder any.
    remaining = map(normalize_name, product.grades)
    return all(normalize_name(grade) in remaining for grade in model.grades)


def apply_edit(
    product: Product,
    edit: EditProduct,
    get_model_grades: Callable[[StoredModel], Sequence[str]],
    has_samples: Callable[[str | None], bool],
) -> Product:
    """Return `product` after `edit`. Raises `RequestRejectedError` if that orphans its samples.

    `has_samples` is asked about one of the present grades, or with None about the whole product.
    """
    definition, links = edit.definition, ProductLinks([edit.link] if edit.link else [])
    if links.resolve_product_id(product.id) != definition.id:
        raise RequestRejectedError(Message("this has changed on another screen; look again"))
    is_resized = definition.diameter_um != product.diameter_um
    new = create_product(
        definition.name,
        definition.grade_names,
        definition.diameter_um,
        existing_names=product.grades,
        product_id=None if is_resized and definition.id == product.id else definition.id,
        grade_ids=[grade.id for grade in definition.grades],
    )
    if is_resized and has_samples(None):
        raise RequestRejectedError(
            Message(
                "product {product} has samples or is being taught, so its diameter cannot change; "
                "create another product",
                product=product.name,
            )
        )

    def resolve_ids(grade_ids: Sequence[str]) -> tuple[str, ...]:
        return tuple(links.resolve_grade_id(product.id, grade_id) for grade_id in grade_ids)

    def bind_model(model: StoredModel | None) -> StoredModel | None:
        if model is None or has_same_grades:
            return model
        grade_ids = product.get_model_grade_ids(model, get_model_grades(model))
        return replace(model, grade_ids=resolve_ids(grade_ids))

    linked = replace(product, grade_ids=resolve_ids(product.grade_ids))
    for grade in linked.definition.grades:
        if not is_subset(grade.id, merge_grade_ids(new.grade_ids)) and has_samples(grade.name):
            raise RequestRejectedError(
                Message(
                    "grade {grade} has samples or is being taught, so it cannot be dropped; "
                    "rename it, or merge it with another grade",
                    grade=grade.name,
                )
            )
    has_same_grades = not edit.link and new.definition.grades == product.definition.grades
    return replace(
        product,
        id=new.id,
        name=new.name,
        grades=new.grades,
        grade_ids=new.grade_ids,
        diameter_um=new.diameter_um,
        bins=assign_bins(linked, new.definition.grades),
        follows_model=product.follows_model and has_same_grades and not is_resized,
        default_grades=product.default_grades and new.grades == product.grades,
        model=bind_model(product.model),
        previous_model=bind_model(product.previous_model),
    )
