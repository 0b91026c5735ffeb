"""Every change to the rig's products, each verified first and then committed in one step."""

import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from cork_device.alerts import Alerts, describe_write_error
from cork_device.storage import product_rules
from cork_device.storage.active_product import (
    ActiveProduct,
    StoredCheck,
    VerifiedModel,
    decode_check,
    encode_check,
    verify_model,
)
from cork_device.storage.blob_store import BlobStore, remove_damaged_files
from cork_shared.core.errors import RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.core.model import load_model
from cork_shared.events.schema import ProductChange
from cork_shared.products import get_model_definition
from cork_shared.protocol.inventory import (
    MAX_NAME_LENGTH,
    Inventory,
    Product,
    StoredModel,
    find_product,
)
from cork_shared.protocol.requests import AT_BASELINE, EditProduct, Flash


class UsagePredicate(Protocol):
    def __call__(self, product: Product, grade: str | None = None) -> bool:
        """Whether samples or a lot rely on the product, or on that one of its grades."""


class ProductManager:
    """For one thread at a time."""

    def __init__(self, directory: Path, alerts: Alerts, is_in_use: UsagePredicate) -> None:
        self.store = BlobStore(directory, alerts)
        self._alerts = alerts
        self._is_in_use = is_in_use
        product = product_rules.create_default_product()
        new = Inventory(f"rig-{secrets.token_hex(2)}", (product,), product.name)
        inventory = self.store.load() or new
        self.is_new = inventory is new
        self.active = ActiveProduct(inventory, find_product(inventory.products, inventory.current))

    @property
    def inventory(self) -> Inventory:
        return self.active.inventory

    def recover(self) -> None:
        """At each start: drop what is damaged, and run the model's known answers."""
        self.store.delete_temp_files()
        products = (
            remove_damaged_files(p, self.store, self._alerts) for p in self.inventory.products
        )
        self.active = self._load_active_product(replace(self.inventory, products=tuple(products)))
        if not self.store.is_saved(self.inventory):
            # A full card is no reason to stay down; the next start finds the same and tries again.
            with suppress(OSError):
                self.store.save(self.inventory)

    def get_product(self, name: str | None = None) -> Product:
        inventory = self.inventory
        return find_product(inventory.products, inventory.current if name is None else name)

    def get_product_by_id(self, product_id: str) -> Product:
        for product in self.inventory.products:
            if product.id == product_id:
                return product
        raise RequestRejectedError(Message("this has changed on another screen; look again"))

    def flash(self, request: Flash) -> Product:
        old, verified = self.get_product(request.product), verify_model(request.content)
        if verified.model.at_baseline and not request.force:
            raise RequestRejectedError(AT_BASELINE)
        product = self._stop_following_if_used(old)
        if request.edit:
            product = self._apply_edit(product, request.edit)
        label = request.label and request.label[:MAX_NAME_LENGTH]
        stored, trained = (
            replace(verified.stored, label=label),
            get_model_definition(verified.model),
        )
        if trained and trained.id == product.id:
            stored = replace(stored, grade_ids=tuple(grade.id for grade in trained.grades))
        product = self._with_model(product, stored, verified)
        self.store.put(request.content)
        return self.replace_product(old, product, verified, request.edit)

    def rollback(self, product: Product) -> Product:
        if (stored := product.previous_model) is None:
            raise RequestRejectedError(
                Message(
                    "product {product} has no earlier model to go back to", product=product.name
                )
            )
        verified = verify_model(self.read_file(stored.file))
        return self.replace_product(
            product,
            self._with_model(self._stop_following_if_used(product), stored, verified),
            verified,
        )

    def calibrate(self, calibration: bytes) -> None:
        product = self.get_product()
        self.replace_product(product, replace(product, calibration=self.store.put(calibration)))

    def save_check(self, check: StoredCheck) -> None:
        product = self.get_product()
        self.replace_product(product, replace(product, check=self.store.put(encode_check(check))))

    def create(self, product: Product) -> None:
        products = self.inventory.products
        product_rules.require_unique(products, product)
        if len(products) >= product_rules.MAX_PRODUCT_COUNT:
            raise RequestRejectedError(
                Message("a rig holds at most {most} products", most=product_rules.MAX_PRODUCT_COUNT)
            )
        self._commit(replace(self.inventory, products=(*products, product), current=product.name))

    def select(self, product: Product) -> None:
        inventory = self._replace_in_inventory(product, replace(product, removed=False))
        self._commit(replace(inventory, current=product.name))

    def edit(self, product: Product, request: EditProduct) -> None:
        new = self._apply_edit(product, request)
        self._require_compatible_model(new)
        self.replace_product(product, new, edit=request)

    def clear_pending_records(self) -> None:
        """Call it once the log has them."""
        self._commit(replace(self.inventory, renaming=None, link=None, change=None))

    def remove(self, product: Product) -> None:
        """One that holds anything is only hidden."""
        if product == self.get_product():
            raise RequestRejectedError(
                Message("product {product} is in use; pick another first", product=product.name)
            )
        kept = (
            [replace(product, removed=True)]
            if product.list_file_keys() or self._is_in_use(product)
            else []
        )
        self._commit(self._replace_in_inventory(product, *kept))

    def restore(self, inventory: Inventory) -> None:
        """The files that `inventory` names must be in the store by now."""
        find_product(inventory.products, inventory.current)
        for index, product in enumerate(inventory.products):
            name, grades, ids = product.name, product.grades, (product.id, product.grade_ids)
            product_rules.create_product(
                name, grades, product.diameter_um, product.bins, grades, *ids
            )
            product_rules.require_unique(inventory.products[:index], product)
            self._require_compatible_model(product)
        for key in inventory.list_file_keys():
            self.read_file(key)
        products = tuple(product.to_restored() for product in inventory.products)
        self._commit(
            replace(self.inventory, rig=inventory.rig, products=products, current=inventory.current)
        )

    def read_file(self, key: str) -> bytes:
        if (content := self.store.get(key)) is None:
            raise RequestRejectedError(
                Message(
                    "the rig's file {file} is damaged or missing; restart the rig to set it aside",
                    file=key,
                )
            )
        return content

    def replace_product(
        self,
        old: Product,
        new: Product,
        verified: VerifiedModel | None = None,
        edit: EditProduct | None = None,
    ) -> Product:
        inventory = replace(
            self._replace_in_inventory(old, new),
            current=new.name if old == self.get_product() else self.inventory.current,
        )
        # With another diameter it is another product, which nothing of the old one follows.
        if edit and old.definition != new.definition and old.diameter_um == new.diameter_um:
            if inventory.pending_records:
                raise RequestRejectedError(
                    Message("the last change is not in the rig's log yet; see 'cork status'")
                )
            change = ProductChange(old.definition, new.definition, edit.key)
            inventory = replace(inventory, link=edit.link, change=change)
        self._commit(inventory, verified)
        return new

    def _apply_edit(self, product: Product, edit: EditProduct) -> Product:
        new = product_rules.apply_edit(
            product,
            edit,
            lambda model: load_model(self.read_file(model.file)).grades,
            lambda grade: self._is_in_use(product, grade),
        )
        product_rules.require_unique(
            self._replace_in_inventory(self.get_product(product.name)).products, new
        )
        return new

    def _stop_following_if_used(self, product: Product) -> Product:
        """It stops following models for good, since the log that shows its use may be lost."""
        relied_on = product.follows_model and self._is_in_use(product)
        return replace(product, follows_model=False) if relied_on else product

    def _with_model(
        self, product: Product, stored: StoredModel, verified: VerifiedModel
    ) -> Product:
        if product.model == stored:
            product_rules.require_compatible_model(product, product.model, verified.model)
            return product
        if product.follows_model:
            product = product_rules.follow_model(product, verified.model)
        product_rules.require_compatible_model(product, stored, verified.model)
        previous = product.model or product.previous_model
        return replace(
            product, model=stored, previous_model=None if previous == stored else previous
        )

    def _require_compatible_model(self, product: Product) -> None:
        if product.model:
            product_rules.require_compatible_model(
                product, product.model, verify_model(self.read_file(product.model.file)).model
            )

    def _replace_in_inventory(self, old: Product, *new: Product) -> Inventory:
        products = self.inventory.products
        at = products.index(old)
        return replace(self.inventory, products=(*products[:at], *new, *products[at + 1 :]))

    def _commit(self, inventory: Inventory, verified: VerifiedModel | None = None) -> None:
        active = self._load_active_product(inventory, verified)
        try:
            self.store.save(inventory)
        except OSError as error:
            raise RequestRejectedError(describe_write_error(error.strerror)) from None
        self.active = active

    def _load_active_product(
        self, inventory: Inventory, verified: VerifiedModel | None = None
    ) -> ActiveProduct:
        product = find_product(inventory.products, inventory.current)
        calibration, check = (
            self.store.get(key) if key else None for key in (product.calibration, product.check)
        )
        active = ActiveProduct(inventory, product, None, calibration, decode_check(check))
        if product.model is None:
            return active
        for known in verified, self.active.model:
            if known and known.stored == product.model:
                return replace(active, model=known)
        try:
            return replace(active, model=verify_model(self.read_file(product.model.file)))
        except RequestRejectedError as declined:
            return replace(active, fault=declined.message)
