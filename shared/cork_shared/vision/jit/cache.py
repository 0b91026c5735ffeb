"""Caches compiled kernels on disk, in place of Numba's own cache.

Numba's misses edits to a callee in another file, fails permanently on a truncated file, and needs a
writable directory. Here a file is named by a hash of all its inputs, carries a checksum and
is replaced atomically. A stale, damaged or missing one only costs a compilation.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.codegen import ll
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from platformdirs import user_cache_path

from cork_shared.vision.jit.fingerprint import compute_fingerprint

CACHE_DIRECTORY_VARIABLE = "CORK_CACHE"
MAX_CACHED_VERSIONS = 6
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):  # type: ignore[misc]
    """The cache of one kernel's compiled overloads, with the interface of Numba's caches."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = f"{function.__module__}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._build_file_name(signature, context.codegen())
        for directory in self._iterate_directories():
            with suppress(OSError):
                content = (directory / name).read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return _rebuild_kernel(context, payload)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:
            return  # It holds addresses, which mean nothing to another process.
        name = self._build_file_name(signature, compiled.codegen)
        payload = dumps(compiled._reduce())
        for directory in self._iterate_directories():
            with suppress(OSError):
                _write_atomically(directory / name, hashlib.sha256(payload).digest() + payload)
                self._evict_old_versions(directory)
                return

    def _iterate_directories(self) -> Iterator[Path]:
        if configured_directory := os.environ.get(CACHE_DIRECTORY_VARIABLE):
            yield Path(configured_directory)
        yield Path(self._function.__code__.co_filename).parent / "__pycache__"
        with suppress(RuntimeError):  # A service account may have no home.
            user_directory = user_cache_path("corkgrade", appauthor=False)
            if user_directory.is_absolute():
                yield user_directory

    def _build_file_name(self, signature: Any, codegen: Any) -> str:
        arguments = tuple(getattr(signature, "args", signature))
        toolchain = sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK
        compiler_source = Path(__file__).with_name("compiler.py").read_bytes()
        fingerprint = compute_fingerprint(self._function)
        key = arguments, toolchain, codegen.magic_tuple(), compiler_source, fingerprint
        digest = hashlib.sha256(repr(key).encode())
        return f"{self._name}.{digest.hexdigest()[:20]}.kernel"

    def _evict_old_versions(self, directory: Path) -> None:
        with suppress(OSError):
            versions = sorted(
                directory.glob(f"{self._name}.*"), key=lambda file: file.stat().st_mtime
            )
            for file in versions[:-MAX_CACHED_VERSIONS]:
                file.unlink()


def _rebuild_kernel(context: Any, payload: bytes) -> Any:
    """Return the compiled overload in `payload`, with its bitcode left unparsed.

    The bitcode is needed only to link the kernel into a caller that is being compiled. Numba would
    parse it and list its symbols at once, which is over half of the loading time. It uses that list
    only to validate lookups of a kernel's entry points, so those are registered here.
    """
    # Compiled code needs Numba's allocator, but not its slow-loading compiler.
    rtsys.initialize(context)
    (name, kind, (object_code, bitcode)), descriptor, *state = pickle.loads(payload)
    entry_points = descriptor.llvm_func_name, descriptor.llvm_cpython_wrapper_name
    context.codegen()._engine._defined_symbols.update(entry_points)
    library_state = name, kind, (object_code, _build_empty_bitcode())
    compiled = CompileResult._rebuild(context, library_state, descriptor, *state)
    compiled.library._get_module_for_linking = cache(partial(ll.parse_bitcode, bitcode))
    return compiled


@cache
def _build_empty_bitcode() -> bytes:
    return bytes(ll.parse_assembly("").as_bitcode())


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_suffix(f".{os.getpid()}")
    try:
        temp_path.write_bytes(content)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)
