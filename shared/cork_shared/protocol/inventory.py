"""The rig's products as it stores, reports and backs them up, and the names that it accepts."""

import hashlib
import json
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from cork_shared.core.errors import RequestRejectedError
from cork_shared.core.framing import decode_json_object
from cork_shared.core.message import Message
from cork_shared.events.schema import ProductChange, Renaming, derive_definition
from cork_shared.products import (
    Grade,
    GradeId,
    ProductDefinition,
    ProductId,
    ProductLink,
    merge_grade_ids,
)
from cork_shared.util.migrations import migrate_data
from cork_shared.util.names import (
    REFERENCE_DIRECTORY,
    UNSORTED_DIRECTORY,
    find_grade,
    normalize_name,
)
from cork_shared.util.typed_json import (
    Int62,
    ValidationError,
    from_builtins,
    match_pattern,
    to_builtins,
)

MAX_NAME_LENGTH = 60
TRADE_GRADES = ("Flor", "Extra", "Superior", "1st", "2nd", "3rd", "4th")
# On the laptop a grade is a folder, which stands beside files with these endings.
_RESERVED_SUFFIXES = (".txt", ".json", ".cork")


def validate_name(text: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise RequestRejectedError(
            Message("a name needs 1 to {most} printable characters", most=MAX_NAME_LENGTH)
        )
    return name


def normalize_grade_names(
    raw_names: Iterable[str], existing_names: Collection[str] = ()
) -> tuple[str, ...]:
    """A name that is `existing_names` already may stay, even if a new grade could not take it."""
    from cork_shared.core.predictor import (
        MAX_GRADES,  # It is slow to load.
        MIN_GRADES,  # It is slow to load.
    )

    names = tuple(map(validate_name, raw_names))
    keys = set(map(normalize_name, names))
    if not MIN_GRADES <= len(names) <= MAX_GRADES or len(keys) < len(names):
        raise RequestRejectedError(
            Message("a product needs 2 to 12 grades, each with its own name")
        )
    for name in names:
        key = normalize_name(name)
        reserved = key.endswith(_RESERVED_SUFFIXES) or key in (
            REFERENCE_DIRECTORY,
            UNSORTED_DIRECTORY,
        )
        if reserved and name not in existing_names:
            raise RequestRejectedError(
                Message(
                    "a grade cannot be called {grade}, because the laptop's own files "
                    "have such names; choose another",
                    grade=name,
                )
            )
    return names


INVENTORY_FORMAT = 3
_DROPPED_GRADE_ID = "00000000"
FileKey = Annotated[str, match_pattern(r"[0-9a-f]{20}")]


class LaterInventoryError(ValidationError):
    """A later version of Corkgrade wrote it."""


def compute_file_key(content: bytes) -> str:
    """The name under which a rig keeps a model or a calibration, and also its checksum."""
    return hashlib.sha256(content).hexdigest()[:20]


@dataclass(frozen=True)
class StoredModel:
    model_id: str
    file: FileKey
    # The name of the file that was flashed, for people to know the model by.
    label: str | None = field(default=None, compare=False)
    # The id of each of the model's grades. If empty, they are the product's of the same names.
    grade_ids: tuple[GradeId, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.model_id} ({self.label})" if self.label else self.model_id


@dataclass(frozen=True)
class Product:
    name: str
    # Best first.
    grades: tuple[str, ...]
    diameter_um: Int62
    # For each grade its bin, counted from 1.
    bins: tuple[int, ...]
    # Only a new rig's own product, whose grades and diameter nobody chose, takes a model's.
    follows_model: bool = False
    model: StoredModel | None = None
    previous_model: StoredModel | None = None
    calibration: FileKey | None = None
    # Out of the operator's sight, but whole: picking it brings it back.
    removed: bool = False
    # Graded by the tray: the camera is at its full size, and the bin pins stay silent.
    in_trays: bool = False

    # Nobody chose its grades, so a model need not give those that were never taught.
    default_grades: bool = False
    # The outcome of the last check with reference corks.
    check: FileKey | None = None
    id: ProductId = field(kw_only=True)
    grade_ids: tuple[GradeId, ...] = field(kw_only=True)

    @property
    def definition(self) -> ProductDefinition:
        grades = tuple(map(Grade, self.grade_ids, self.grades))
        return ProductDefinition(self.id, self.name, self.diameter_um, grades)

    def redefine(
        self,
        name: str | None = None,
        grades: Sequence[tuple[str, Sequence[str]]] | None = None,
        diameter_um: int | None = None,
    ) -> ProductDefinition:
        """Return the definition after an edit. An argument that is None leaves its value as it is.

        `grades` lists each new grade as its name and the names of the grades that it takes over.
        """
        definition = replace(
            self.definition,
            name=self.name if name is None else name,
            diameter_um=self.diameter_um if diameter_um is None else diameter_um,
        )
        if grades is None:
            return definition
        ids = dict(zip(self.grades, self.grade_ids, strict=True))
        return definition.with_grades(
            [
                (new, [ids[self.resolve_grade_name(old)] for old in sources])
                for new, sources in grades
            ]
        )

    def resolve_grade_name(self, name: str) -> str:
        """The product's own spelling of the grade."""
        if (index := find_grade(name, self.grades)) is None:
            raise RequestRejectedError(
                Message(
                    "product {product} has no grade {grade}; its grades are {grades}",
                    product=self.name,
                    grade=name[:MAX_NAME_LENGTH],
                    grades=", ".join(self.grades),
                )
            )
        return self.grades[index]

    def get_model_grade_ids(self, model: StoredModel, names: Sequence[str]) -> tuple[str, ...]:
        """Return the ids of the grades of `model`, which it calls `names`, as far as they exist."""
        grades = filter(None, map(self.definition.get_grade, names))
        return model.grade_ids or tuple(grade.id for grade in grades)

    def list_grades_never_given(self, model_grades: Sequence[str]) -> list[str]:
        """Return the grades that the product's model, which has `model_grades`, never gives."""
        model_ids = self.get_model_grade_ids(self.model, model_grades) if self.model else ()
        find_grades = self.definition.find_overlapping_grades
        given_names = {grade.name for grade_id in model_ids for grade in find_grades(grade_id)}
        return [name for name in self.grades if name not in given_names]

    def to_restored(self) -> "Product":
        """Its samples may lie on a laptop, so no model changes its grades any more."""
        default_grades = self.default_grades or self.follows_model
        return replace(self, follows_model=False, default_grades=default_grades)

    def list_file_keys(self) -> list[str]:
        models = (model.file for model in (self.model, self.previous_model) if model)
        return [*models, *filter(None, (self.calibration, self.check))]


@dataclass(frozen=True)
class Inventory:
    """All of a rig's set-up. It is replaced whole, so every change is all or nothing."""

    rig: str
    products: tuple[Product, ...]
    current: str
    # The records of an edit that the log may still lack. Only format 2 made a `renaming`.
    renaming: Renaming | None = None
    link: ProductLink | None = None
    change: ProductChange | None = None

    @property
    def pending_records(self) -> tuple[Renaming | ProductLink | ProductChange, ...]:
        return tuple(record for record in (self.renaming, self.link, self.change) if record)

    def list_file_keys(self) -> list[str]:
        return sorted({key for product in self.products for key in product.list_file_keys()})


def find_product(products: Sequence[Product], name: str) -> Product:
    for product in products:
        if normalize_name(product.name) == normalize_name(name):
            return product
    raise RequestRejectedError(
        Message(
            "there is no product {product}; the rig has {products}",
            product=name[:MAX_NAME_LENGTH],
            products=", ".join(each.name for each in products),
        )
    )


def encode_inventory(inventory: Inventory) -> bytes:
    content = to_builtins(inventory)
    sealed = {
        "format": INVENTORY_FORMAT,
        "checksum": _compute_checksum(content),
        "inventory": content,
    }
    return json.dumps(sealed, indent=1).encode()


def decode_inventory(data: bytes) -> Inventory:
    """Of any format up to this one. Raises `CorkError` for one that is damaged or later."""
    sealed = decode_json_object(data)
    version, content = from_builtins(int, sealed.get("format")), sealed.get("inventory")
    if version > INVENTORY_FORMAT:
        raise LaterInventoryError("a later version of Corkgrade wrote the list of products")
    if version < 1 or sealed.get("checksum") != _compute_checksum(content):
        raise ValidationError("the list of products is damaged")
    return from_builtins(
        Inventory, migrate_data(content, version, (_migrate_from_format_1, _migrate_from_format_2))
    )


def _migrate_from_format_1(content: Any) -> Any:
    """`follows_model` also said that nobody had chosen the product's grades."""
    products = from_builtins(dict[str, Any], content).get("products")
    return content | {
        "products": [
            product | {"default_grades": product.get("follows_model", False)}
            for product in from_builtins(list[dict[str, Any]], products)
        ]
    }


def _migrate_from_format_2(content: Any) -> Any:
    """Give each product the ids that its setups in the log derive."""
    inventory = from_builtins(dict[str, Any], content)
    rig = from_builtins(str, inventory.get("rig"))
    products = from_builtins(list[dict[str, Any]], inventory.get("products"))
    return inventory | {"products": [_add_derived_ids(product, rig) for product in products]}


def _add_derived_ids(product: dict[str, Any], rig: str) -> dict[str, Any]:
    attributes = [product.get(key) for key in ("name", "grades", "diameter_um")]
    definition = derive_definition(
        rig, *from_builtins(tuple[str, tuple[str, ...], int], attributes)
    )
    migrated = product | {"id": definition.id, "grade_ids": [g.id for g in definition.grades]}
    for key in "model", "previous_model":
        # `stands_for` held, for each of the model's grades, the names of the product's.
        if isinstance(model := product.get(key), dict) and model.get("stands_for"):
            grade_ids = [
                merge_grade_ids(grade.id for grade in definition.grades if grade.name in names)
                for names in from_builtins(list[list[str]], model["stands_for"])
            ]
            migrated[key] = model | {"grade_ids": [id_ or _DROPPED_GRADE_ID for id_ in grade_ids]}
    return migrated


def _compute_checksum(content: object) -> str:
    return compute_file_key(json.dumps(content, sort_keys=True).encode())
