"""Exports a product's model and reference corks for another site, and imports them there.

The archive holds a dataset without samples. Its ids are kept, so a later export updates it.
"""

import io
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from cork_host import journal
from cork_host.dataset import layout, product_file
from cork_host.product.directory import (
    MODEL_FILE,
    WorkspaceProduct,
    list_products,
    require_unused_directory,
)
from cork_host.product.editing import REMOVED_DIRECTORY, DatasetContents, encode_lines
from cork_host.product.grades import read_rules
from cork_host.product.saved_model import (
    TrainingSummary,
    compute_fingerprint,
    compute_photo_digest,
    read_saved_model,
    require_current_model,
    save_model,
)
from cork_host.training.explain import describe_feature_importance
from cork_host.training.metrics import Metrics, assess_model
from cork_host.training.model_file import open_grader, read_model
from cork_host.util.archives import build_invalid_archive_error, open_archive, write_archive
from cork_shared.core.errors import CorkError, InputRejectedError, ModelError
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.products import create_product_id
from cork_shared.protocol.inventory import validate_name
from cork_shared.util.names import normalize_name

PRODUCT_SUFFIX = ".corkproduct"
# The files of a dataset that are exported, besides the model and the reference corks' photos.
_TEXT_FILES = (
    layout.PRODUCT_FILE,
    layout.GRADES_FILE,
    layout.DIAMETER_FILE,
    layout.PITCH_FILE,
    layout.RULES_FILE,
)


def export_product(product: WorkspaceProduct) -> bytes:
    """Return the archive of `product`, whose model must be current. No sample or lot is in it."""
    saved, contents = require_current_model(product), DatasetContents(product)
    texts = {
        layout.PRODUCT_FILE: product_file.encode_definition(contents.definition),
        layout.GRADES_FILE: encode_lines(contents.grades),
        layout.DIAMETER_FILE: encode_lines([f"{contents.definition.diameter_um / 1000:g}"]),
        layout.PITCH_FILE: encode_lines(layout.read_list(contents.directory, layout.PITCH_FILE)),
        layout.RULES_FILE: encode_lines(rule.line for rule in read_rules(contents)),
    }
    files: dict[str, Path | bytes] = {name: text for name, text in texts.items() if text}
    files[MODEL_FILE] = saved.blob
    for path in _list_reference_files(contents):
        files[path.relative_to(contents.directory).as_posix()] = path
    write_archive(output := io.BytesIO(), "product", product.name, files)
    return output.getvalue()


def import_product(root: Path, path: Path, scratch_directory: Path) -> str:
    """Add the product that was exported to `path` to workspace `root`, as one undoable change.

    An earlier import of it is updated, unless samples were sorted into that. Return the product's
    name.
    """
    with open_archive(path, "product") as archive:
        directory = archive.extract_files(scratch_directory)
    try:
        blob, model = read_model(directory / MODEL_FILE)
        open_grader(directory / MODEL_FILE)
        source = DatasetContents(WorkspaceProduct("", "", scratch_directory, directory))
        definition, name = source.definition, validate_name(archive.manifest.name)
        if source.pieces or len(source.grades) != len(model.grades):
            raise build_invalid_archive_error(path, "product")
    except ModelError:
        message = Message("this version cannot run the product's model; upgrade Corkgrade here")
        raise InputRejectedError(message, str(path)) from None
    except (CorkError, FileNotFoundError):
        raise build_invalid_archive_error(path, "product") from None
    summary = _build_summary(model, source, definition.id)

    with journal.lock_workspace(root):
        target = _select_target(root, definition.id, name)
        label = Message(
            "Imported the product {product}", id="product.imported", product=target.name
        )
        with journal.open_transaction(root, label) as transaction:
            if target.directory.exists():
                trash_directory = target.directory / REMOVED_DIRECTORY / scratch_directory.name
                for file in _list_reference_files(DatasetContents(target)):
                    relative_path = file.relative_to(target.directory)
                    transaction.move_path(file, trash_directory / relative_path)
            else:
                transaction.create_directory(target.directory)
            product_file.save_definition(
                directory, replace(definition, id=target.id, name=target.name)
            )
            for file in (directory / name for name in _TEXT_FILES):
                content = file.read_bytes() if file.is_file() else None
                transaction.write_file(target.directory / file.name, content)
            for file in _list_reference_files(source):
                transaction.add_file(file, target.directory / file.relative_to(directory))
            save_model(transaction, target.directory, blob, summary)
    return target.name


def _list_reference_files(contents: DatasetContents) -> list[Path]:
    return [Path(file) for reference in contents.dataset.references for file in reference.files]


def _select_target(root: Path, product_id: str, name: str) -> WorkspaceProduct:
    """Return the earlier import of `product_id` that has no sorted samples, or a new product."""
    products = list(list_products(root))
    for product in products:
        with suppress(CorkError):
            saved = read_saved_model(product)
            is_same = saved and saved.summary and saved.summary.imported_from == product_id
            if is_same and not DatasetContents(product).dataset.pieces:
                return product
    used_names = {normalize_name(product.name) for product in products}
    names = (name if number == 1 else f"{name} ({number})" for number in count(1))
    name = next(name for name in names if normalize_name(name) not in used_names)
    if any(product.id == product_id for product in products):
        product_id = create_product_id()
    return WorkspaceProduct(product_id, name, root, require_unused_directory(root, name))


def _build_summary(model: Model, contents: DatasetContents, product_id: str) -> TrainingSummary:
    metrics = Metrics.from_confusion(model.confusion)
    assessment = assess_model(metrics)
    return TrainingSummary(
        model.model_id,
        compute_fingerprint(contents, by_name=model.product is None),
        "guessing" if model.at_baseline else assessment.level,
        assessment.message,
        describe_feature_importance(model),
        advice=[],
        pieces=metrics.piece_count,
        by_line=0,
        unsure=0,
        guesses={},
        misfiled={},
        against_previous=None,
        photo_digest=compute_photo_digest(contents),
        imported_from=product_id,
    )
