"""Serializes everything that Numba compiles into a kernel, for the key of the kernel cache.

The result is nested tuples of `str`, `bytes` and `int`, each tagged with its type. Their `repr` is
injective, so kernels that differ in any constant or callee get different keys.
"""

import hashlib
import struct
from collections.abc import Iterator, Mapping
from enum import Enum
from types import BuiltinFunctionType, CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

Fingerprint = tuple[Any, ...]

# The cache key holds the versions of these packages, so a name identifies anything in them.
_VERSIONED_PACKAGES = frozenset({"builtins", "cmath", "math", "numba", "numpy", "_operator"})
_LITERAL_TYPES = (bool, int, str, bytes, range, NoneType, EllipsisType)
_NAMED_TYPES = (type, FunctionType, BuiltinFunctionType, np.ufunc)


def compute_fingerprint(function: Any) -> Fingerprint:
    """Return the fingerprint of `function`, its callees and its constants.

    Raises `TypeError` for a constant of an unsupported type.
    """
    return _Serializer().serialize(function, ())


class _Serializer:
    def __init__(self) -> None:
        self._visited: dict[Any, int] = {}

    def serialize(self, value: Any, names: tuple[str, ...]) -> Fingerprint:
        """`names` are the global and attribute names of the function that uses `value`."""
        if type(value) in _LITERAL_TYPES:
            return "literal", repr(value)
        if type(value) in (float, complex):
            return type(value).__name__, struct.pack("<dd", value.real, value.imag)
        if type(value) is np.ndarray or isinstance(value, np.generic):
            return _serialize_array(value)
        if isinstance(value, np.dtype):
            return "dtype", repr(value)
        if isinstance(value, _NAMED_TYPES) and _is_versioned(getattr(value, "__module__", "numpy")):
            return "library", getattr(value, "__module__", "numpy"), value.__name__
        if isinstance(value, ModuleType) and _is_versioned(value.__name__):
            return "library", value.__name__
        if isinstance(value, FunctionType | ModuleType):
            key = (value, names) if isinstance(value, ModuleType) else value
            if key in self._visited:
                return "reference", self._visited[key]
            self._visited[key] = len(self._visited)
        if isinstance(value, FunctionType):
            return self._serialize_function(value)
        if isinstance(value, set | frozenset):
            # Iteration order varies with PYTHONHASHSEED.
            members = [self.serialize(member, names) for member in value]
            return type(value).__name__, *sorted(members, key=repr)
        tag, parts = _decompose(value, names)
        return tag, *(self.serialize(part, names) for part in parts)

    def _serialize_function(self, function: FunctionType) -> Fingerprint:
        names = tuple(_iterate_names(function.__code__))
        parts = (
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
            [cell.cell_contents for cell in function.__closure__ or ()],
            _select_names(function.__globals__, names),
        )
        try:
            return "function", *(self.serialize(part, names) for part in parts)
        except TypeError as error:
            error.add_note(f"used by {function.__module__}.{function.__qualname__}")
            raise


def _decompose(value: Any, names: tuple[str, ...]) -> tuple[str, list[Any]]:
    """Return the type tag and the components of a composite value."""
    if isinstance(value, Dispatcher):
        return "kernel", [value.py_func, value.targetoptions]
    if isinstance(value, CodeType):
        signature = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
        variables = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
        bytecode = value.co_code, value.co_exceptiontable, value.co_flags
        return "code", [repr((signature, variables, bytecode)), value.co_consts]
    if isinstance(value, ModuleType):
        return "module", [value.__name__, _select_names(vars(value), names)]
    if isinstance(value, Enum):
        return "enum member", [type(value), value.name]
    if isinstance(value, tuple | list):
        return "sequence", [type(value), *value]
    if type(value) is dict:
        return "dict", [part for item in value.items() for part in item]
    if isinstance(value, slice):
        return "slice", [value.start, value.stop, value.step]
    if isinstance(value, type) and issubclass(value, Enum):
        members = {name: member.value for name, member in value.__members__.items()}
        return "enum", [value.__module__, value.__qualname__, issubclass(value, int), members]
    if isinstance(value, type) and hasattr(value, "_fields") and hasattr(value, "_field_defaults"):
        fields = value._fields, value._field_defaults
        return "named tuple", [value.__module__, value.__qualname__, fields]
    raise TypeError(
        f"the kernel cache cannot hash {value!r} of type {type(value).__qualname__}; "
        "use a number, tuple or array, or add the type to fingerprint.py"
    )


def _serialize_array(value: Any) -> Fingerprint:
    if value.dtype.hasobject:
        raise TypeError(f"the kernel cache cannot hash an array of dtype {value.dtype}")
    digest = hashlib.sha256(value.tobytes()).digest()
    return type(value).__name__, repr(value.dtype), value.shape, value.strides, digest


def _is_versioned(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _VERSIONED_PACKAGES


def _select_names(namespace: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace}


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)
