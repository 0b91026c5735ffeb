"""The products of a workspace. Each is a dataset, and has the name of its directory."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from cork_host import journal
from cork_host.dataset import layout, product_file
from cork_host.util import text_input
from cork_host.workspace.sample_filing import refile_samples
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.inputs import MAX_DIAMETER_UM, MIN_DIAMETER_UM
from cork_shared.core.message import Message
from cork_shared.photos.discovery import find_files, is_hidden
from cork_shared.products import ProductDefinition, create_product_id
from cork_shared.protocol.inventory import validate_name
from cork_shared.util.names import escape_path_component, normalize_name

# The most recently trained model, in the product's directory.
MODEL_FILE = "model.cork"

Result = TypeVar("Result")


@dataclass(frozen=True)
class WorkspaceProduct:
    """A product, with the `name` and `directory` that it had when it was found.

    `relocate_product` returns it with the current ones.
    """

    id: str
    name: str
    # The workspace, and the product's directory inside it. They may be the same.
    root: Path
    directory: Path


def list_products(root: Path) -> Iterator[WorkspaceProduct]:
    """Yield the products of workspace `root`, except any whose id cannot be read."""
    for name, directory in map_product_directories(root).items():
        with suppress(CorkError, FileNotFoundError):
            yield WorkspaceProduct(product_file.read_product_id(directory), name, root, directory)


def find_product(root: Path, name: str, product_id: str = "") -> WorkspaceProduct:
    """Return the product with `product_id`, or else the one called `name`."""
    for product in list_products(root) if product_id else ():
        if product.id == product_id:
            return product
    if (directory := map_product_directories(root).get(name)) is None:
        raise InputRejectedError(
            Message("there is no product {product} any more; choose another", product=name)
        )
    return WorkspaceProduct(product_file.read_product_id(directory), name, root, directory)


def relocate_product(product: WorkspaceProduct) -> WorkspaceProduct:
    """Return `product` under its present name, which another tab or a pull may have changed."""
    journal.recover_interrupted(product.root)
    return find_product(product.root, product.name, product.id)


def retry_if_renamed(
    product: WorkspaceProduct, read: Callable[[WorkspaceProduct], Result]
) -> Result:
    """Return `read(product)`, called again if the product's directory moved while it ran.

    `read` must change nothing. A run during a rename misses files, even if it does not fail.
    """
    while True:
        product = relocate_product(product)
        try:
            result = read(product)
        except (CorkError, OSError):
            if relocate_product(product) == product:
                raise
        else:
            if relocate_product(product) == product:
                return result


def create_product(root: Path, typed_name: str, typed_diameter: str) -> WorkspaceProduct:
    """Create an empty product in workspace `root`. `typed_diameter` is in millimetres."""
    name, diameter_mm = validate_name(typed_name), text_input.parse_millimeters(typed_diameter) or 0
    if not MIN_DIAMETER_UM <= diameter_mm * 1000 <= MAX_DIAMETER_UM:
        raise InputRejectedError(Message("the diameter must lie between 5 and 100 mm"))
    definition = ProductDefinition(create_product_id(), name, round(diameter_mm * 1000), ())
    label = Message("Added the product {product}", id="product.added", product=name)
    with journal.open_transaction(root, label) as transaction:
        directory = require_unused_directory(root, name)
        transaction.create_directory(directory)
        transaction.write_file(directory / layout.DIAMETER_FILE, f"{diameter_mm:g}\n".encode())
        transaction.write_file(
            directory / layout.PRODUCT_FILE, product_file.encode_definition(definition)
        )
    return WorkspaceProduct(definition.id, name, root, directory)


def rename_product(product: WorkspaceProduct, typed_name: str) -> WorkspaceProduct:
    """Rename `product` and its directory in one transaction, and return the result."""
    name = validate_name(typed_name)
    with journal.lock_workspace(product.root):
        product = relocate_product(product)
        label = Message(
            "Renamed {name} to {product}", id="product.renamed", name=product.name, product=name
        )
        with journal.open_transaction(product.root, label) as transaction:
            directory = require_unused_directory(product.root, name, product.directory)
            if name != product.name:
                definition = replace(product_file.read_definition(product.directory), name=name)
                content = product_file.encode_definition(definition)
                transaction.write_file(product.directory / layout.PRODUCT_FILE, content)
                transaction.move_path(product.directory, directory)
    return replace(product, name=name, directory=directory)


def undo_change(root: Path, change_id: str) -> Message:
    """Undo the workspace's last change. Samples that were pulled since follow their grades."""
    with journal.lock_workspace(root):
        label = journal.undo_entry(root, change_id)
        refile_samples(root)
    return label


def redo_change(root: Path, change_id: str) -> Message:
    """Redo the workspace's last undone change, and return its label."""
    with journal.lock_workspace(root):
        label = journal.redo_entry(root, change_id)
        refile_samples(root)
    return label


def find_workspace_root(directory: Path) -> Path:
    """Return the workspace that `directory` is a product of, or else `directory` itself.

    The workspace holds the lots and the lock.
    """
    parent = directory.resolve().parent
    is_workspace = (parent / layout.PULLED_LOG_FILE).is_file() or (parent / journal.FOLDER).is_dir()
    if is_workspace and directory.is_dir() and layout.is_product_directory(directory):
        return parent
    return directory.resolve()


def map_product_directories(root: Path) -> dict[str, Path]:
    """Return each product's directory by name. A standalone dataset is the only product."""
    directories = layout.list_product_directories(root)
    return {product_file.get_product_name(directory): directory for directory in directories}


def compute_revision(root: Path) -> str:
    """Return a digest that changes when an edit, a pull or a file manager alters `root`."""
    product_directories = map_product_directories(root).values()
    directories = dict.fromkeys((root, *product_directories))
    entries = [entry for directory in directories for entry in _list_visible_entries(directory)]
    mtimes = [(entry.path, _get_mtime_ns(entry.path)) for entry in entries]
    photo_states = [_list_photo_states(directory) for directory in product_directories]
    return hashlib.sha256(
        ascii((journal.get_latest_entries(root), mtimes, photo_states)).encode()
    ).hexdigest()[:16]


def _list_photo_states(directory: Path) -> list[tuple[str, int, int, int, int]]:
    """Return each photo's `stat` fields. Overwriting a file keeps its directory's mtime."""
    states = []
    # A directory that is moved during the walk gives an empty list, which is a new revision too.
    with suppress(OSError, CorkError):
        for path in find_files([directory]):
            with suppress(OSError):
                stat = os.stat(path)  # noqa: PTH116 - pathlib is slow for 50,000 files.
                states.append((path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return states


def require_unused_directory(root: Path, name: str, own_directory: Path | None = None) -> Path:
    if root in map_product_directories(root).values():
        raise InputRejectedError(
            Message("this folder is one product's own; open a folder that holds it, or a new one")
        )
    used_names = {normalize_name(path.name) for path in root.iterdir() if path != own_directory}
    if normalize_name(escape_path_component(name)) in used_names | {layout.PULLED_LOG_FILE}:
        raise InputRejectedError(Message("the name {name} is taken; choose another", name=name))
    return root / escape_path_component(name)


def _list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as listing:
            return sorted(
                (entry for entry in listing if not is_hidden(entry.name)),
                key=lambda entry: entry.name,
            )
    except FileNotFoundError:
        return []


def _get_mtime_ns(path: str) -> int | None:
    try:
        return Path(path).stat().st_mtime_ns
    except FileNotFoundError:
        return None
