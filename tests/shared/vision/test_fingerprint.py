"""The serialisation behind the kernel cache key."""

import math
import os
import subprocess
import sys
from collections import namedtuple
from enum import Enum, IntEnum
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from cork_shared.vision.jit.fingerprint import compute_fingerprint


def compute_key(source="def function(x): return CONSTANT", **namespace):
    exec(source, namespace)
    return repr(compute_fingerprint(namespace["function"]))


def create_module(**attributes):
    module = ModuleType("settings")
    vars(module).update(attributes)
    return module


def create_constants():
    square = np.arange(4).reshape(2, 2)
    return [
        *(None, ..., 0, False, 0.0, -0.0, 0j, 1j, "0", b"0", "None", np.int8(0), np.uint8(0)),
        *((3, 22), (32, 2), ((3,), 22), (3, (22,)), ((3, 22),), [3, 22], (), ((),), ("3, 22",)),
        *({3, 22}, {32, 2}, frozenset({3, 22}), {3: 22}, {22: 3}, slice(3, 22), range(3, 22)),
        *(square, square.T, np.asfortranarray(square), square.ravel(), square.astype(np.uint64)),
        *(np.array(0, np.int8), np.arange(5000), np.arange(5000) * (np.arange(5000) != 2500)),
        *(np.int16, np.int32, np.dtype("<i2"), np.dtype(">i2"), int, min, max, np.minimum),
        *(np, math, math.floor, np.floor, lambda: 1, lambda: 2, lambda x=1: x, lambda x=2: x),
        *(namedtuple("Pair", "x y")(3, 22), namedtuple("Pair", "y x")(3, 22)),
        *(namedtuple("Pair", "x y", defaults=[default]) for default in (1, 2)),
        *(Enum("Kind", {"A": 1}).A, Enum("Kind", {"A": 2}).A, IntEnum("Kind", {"A": 1}).A),
    ]


def test_fingerprint_is_injective_and_repeatable():
    keys = [compute_key(CONSTANT=constant) for constant in create_constants()]
    assert len(set(keys)) == len(keys)
    assert keys == [compute_key(CONSTANT=constant) for constant in create_constants()]


@pytest.mark.parametrize(
    "template",
    [
        "def function(x): return x in {{1, 2, {}}}",
        "def function(x): return x[1:{}]",
        "def function(x, *, y={}): return y",
        "def function(x): return (lambda: {})()",
        "def outer(y): return lambda x: y\nfunction = outer({})",
        "def callee(): return function({})\ndef function(x): return callee()",
    ],
)
def test_fingerprint_covers_constants_in_code(template):
    assert compute_key(template.format(1000)) != compute_key(template.format(1001))


def test_fingerprint_covers_attributes_of_nested_modules():
    source = "def function(x): return package.settings.LIMIT"
    packages = [create_module(settings=create_module(LIMIT=limit)) for limit in (1, 2)]
    assert len({compute_key(source, package=package) for package in packages}) == 2


@pytest.mark.parametrize(
    "constant", [object(), (1, SimpleNamespace(x=1)), np.array([None]), ModuleType("a").__dir__]
)
def test_fingerprint_rejects_unsupported_types(constant):
    with pytest.raises(TypeError, match="cannot hash"):
        compute_key(CONSTANT=constant)


def test_fingerprint_of_a_set_is_independent_of_the_hash_seed():
    source = (
        "from cork_shared.vision.jit.fingerprint import compute_fingerprint\n"
        "print(compute_fingerprint(lambda x: x in {'a', 'b', 'c', 'd', 'e'}))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", source], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
