"""The selected product with its model, which must pass its self-test on this rig, and its reference
check.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.core.errors import CorkError, ModelError, RequestRejectedError
from cork_shared.core.framing import decode_json_object
from cork_shared.core.message import Message
from cork_shared.core.model import Model, load_model
from cork_shared.events.from_result import build_model_record
from cork_shared.events.schema import EventId, ModelRecord, ReferenceCheck, Setup
from cork_shared.pipeline import Grader
from cork_shared.protocol.inventory import Inventory, Product, StoredModel, compute_file_key
from cork_shared.util.runtime import get_installed_version
from cork_shared.util.typed_json import from_builtins, to_builtins
from cork_shared.warm_up import (
    PHOTO_FEATURE_SETS,
    load_kernels,
    precompile_in_subprocess,
    warm_up_normalization,
)

TFLITE_RUNTIMES = ("ai_edge_litert", "tflite_runtime")
CORE_RUNTIME = "core"

RunNetwork = Callable[[list[int]], list[int]]


def open_network(tflite: bytes) -> tuple[RunNetwork | None, str]:
    """The network and the name of what runs it. Without an interpreter, `core` stands in."""
    for name in TFLITE_RUNTIMES:
        # A runtime built for another numpy imports cleanly, and fails only on loading a model.
        try:
            return _load_interpreter(import_module(f"{name}.interpreter"), tflite), name
        except (ImportError, AttributeError, SystemError, ValueError, RuntimeError):
            continue
    return None, CORE_RUNTIME


def _load_interpreter(runtime: Any, tflite: bytes) -> RunNetwork:
    interpreter = runtime.Interpreter(
        model_content=tflite,
        num_threads=1,
        # The default delegate rounds in floating point.
        experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def run(inputs: list[int]) -> list[int]:
        interpreter.set_tensor(source["index"], np.array([inputs], np.int8))
        interpreter.invoke()
        outputs: list[int] = interpreter.get_tensor(result["index"])[0].tolist()
        return outputs

    return run


@dataclass(frozen=True)
class VerifiedModel:
    stored: StoredModel
    model: Model
    grader: Grader
    facts: ModelRecord
    runtime: str | None


def verify_model(blob: bytes) -> VerifiedModel:
    try:
        model = load_model(blob)
        if model.source != "photo":
            raise RequestRejectedError(
                Message(
                    "model {model} grades 3D scans ({features} features), but this rig has a "
                    "camera; flash a model that was trained on photos",
                    model=model.model_id,
                    features=model.feature_config.feature_set,
                )
            )
        if model.feature_config.feature_set in PHOTO_FEATURE_SETS:
            load_kernels(model.feature_config.feature_set)
            if model.camera:
                precompile_in_subprocess(warm_up_normalization, model.feature_config.feature_set)
        run_network, runtime = open_network(model.tflite) if model.tflite else (None, None)
        grader = Grader(model, run_network)
        grader.run_self_test()
    except (ModelError, ValueError, RuntimeError) as error:  # The last two are the interpreter's.
        raise RequestRejectedError(
            Message(
                "this rig, with Corkgrade {version}, cannot run the model: {cause}",
                version=get_installed_version(),
                cause=str(error),
            )
        ) from None
    stored = StoredModel(model.model_id, compute_file_key(blob))
    return VerifiedModel(stored, model, grader, build_model_record(model), runtime)


@dataclass(frozen=True)
class StoredCheck:
    # The `compute_references_key` of the model that it was made with.
    references: str
    in_trays: bool
    match: CameraTransform
    outcome: ReferenceCheck
    entry: EventId
    time_ms: int


def compute_references_key(model: Model) -> str:
    """A model that was retrained with the same photos of the references keeps the rig's match."""
    heads = [head for reference in model.references for head in reference.heads]
    measured = json.dumps([head.values for head in heads], sort_keys=True).encode()
    return compute_file_key(
        b"".join(head.descriptor + head.statistics for head in heads) + measured
    )


def encode_check(check: StoredCheck) -> bytes:
    return json.dumps(to_builtins(check)).encode()


def decode_check(content: bytes | None) -> StoredCheck | None:
    """None for one that this version cannot read. The rig then asks for a new check."""
    try:
        return from_builtins(StoredCheck, decode_json_object(content or b""))
    except CorkError:
        return None


@dataclass(frozen=True)
class ActiveProduct:
    """It is swapped whole, between two pieces."""

    inventory: Inventory
    product: Product
    model: VerifiedModel | None = None
    calibration: bytes | None = None
    last_check: StoredCheck | None = None
    # Why the product's model, though whole, may not grade.
    fault: Message | None = None

    @cached_property
    def grades_by_model_grade(self) -> dict[str, tuple[str, ...]]:
        """For each of the model's grades, the product's: several if that grade was split."""
        if self.model is None or self.product.model is None:
            return {}
        names, find_grades = (
            self.model.facts.grades,
            self.product.definition.find_overlapping_grades,
        )
        grade_ids = self.product.get_model_grade_ids(self.product.model, names)
        return {
            name: tuple(grade.name for grade in find_grades(grade_id))
            for name, grade_id in zip(names, grade_ids, strict=True)
        }

    @cached_property
    def check(self) -> StoredCheck | None:
        """The last check, if it was made with this rig, calibration and set of references."""
        check, product = self.last_check, self.product
        if check is None or self.model is None:
            return None
        then = check.references, check.outcome.rig, check.outcome.calibration, check.in_trays
        now = compute_references_key(self.model.model), self.inventory.rig, product.calibration
        return check if then == (*now, product.in_trays) else None

    @cached_property
    def setup(self) -> Setup:
        product, check = self.product, self.check
        return Setup(
            self.inventory.rig,
            product.name,
            product.grades,
            product.diameter_um,
            product.calibration,
            self._convert_to_product_grades(self.model.facts) if self.model else None,
            check.entry if check and check.match.passed else None,
            product.id,
            product.grade_ids,
        )

    def _convert_to_product_grades(self, facts: ModelRecord) -> ModelRecord:
        """Merged grades add up their counts, and reordered ones take the product's order."""
        given = [self.grades_by_model_grade[grade][0] for grade in facts.grades]
        grades = tuple(grade for grade in self.product.grades if grade in given)
        places = [grades.index(grade) for grade in given]
        confusion = [[0] * len(grades) for _ in grades]
        for row, counts in zip(places, facts.confusion, strict=True):
            for column, count in zip(places, counts, strict=True):
                confusion[row][column] += count
        rules = tuple(replace(rule, grade=places[rule.grade]) for rule in facts.rules or ())
        return replace(facts, grades=grades, confusion=tuple(map(tuple, confusion)), rules=rules)
