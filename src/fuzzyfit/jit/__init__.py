"""Decorators that compile Numba kernels and cache them on disk.

Kernels do no bounds checking, so their callers must validate shapes. They write to output arrays
that the caller allocates and return only scalars: boxing a new array while a KeyboardInterrupt is
pending raises a SystemError.
"""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, cast

import numba
import numpy as np
from numba.core import event, types
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from fuzzyfit.errors import InputError
from fuzzyfit.jit import linking

# Sums may be reassociated, so that they vectorise. NaN and infinity keep their IEEE semantics.
_COMPILE_OPTIONS = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": linking.KernelCompiler,
}


def jit_inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls, and that allocates no array.

    Reference counting is disabled: on a small dataset it would cost more than the arithmetic.
    """
    _add_cache_checksum(function)
    return _create_dispatcher(function, no_cpython_wrapper=True, _nrt=False)


def jit_allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls, and that allocates arrays."""
    _add_cache_checksum(function)
    return _create_dispatcher(function, no_cpython_wrapper=True, _nrt=True)


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function on first use and cache it. Python and compiled code may both call it."""
    _add_cache_checksum(function)
    dispatcher = _create_dispatcher(function, _nrt=True)
    if not numba.config.DISABLE_JIT:
        linking.register_kernel(dispatcher)
        with suppress(RuntimeError):  # no cache directory is writable, so each process compiles
            dispatcher._cache = _KernelCache(function)
    return dispatcher


def jit_strided[Function: Callable[..., Any]](
    *strided_indices: int,
) -> Callable[[Function], Function]:
    """Compile a kernel for Python callers, with read-only arrays at `strided_indices`.

    One specialisation accepts those arguments with any strides, so user data is never copied.
    Applied to a `jit_kernel`, this adds a Python entry point to the same dispatcher.
    """

    def decorate(function: Function) -> Function:
        dispatcher: Any = function if _is_numba_function(function) else jit_kernel(function)
        if numba.config.DISABLE_JIT:
            return dispatcher
        is_compiled = False

        @wraps(function)
        def call_kernel(*args: Any) -> Any:
            nonlocal is_compiled
            if not is_compiled:
                signature = _infer_signature(args, strided_indices)
                with global_compiler_lock:
                    if not is_compiled:
                        dispatcher.compile(signature)
                        dispatcher.disable_compile()
                        is_compiled = True
            return dispatcher(*args)

        return cast(Function, call_kernel)

    return decorate


class _KernelCache(FunctionCache):
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Load without the imports that only compilation needs, which take longer than a fit."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def _create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    if numba.config.DISABLE_JIT:
        return _raise_jit_disabled
    return numba.njit(**_COMPILE_OPTIONS, **options)(function)


def _raise_jit_disabled(*args: Any, **kwargs: Any) -> NoReturn:
    """Replace every kernel when the JIT is disabled, so that importing the package still works."""
    raise InputError(
        "fuzzyfit cannot run with NUMBA_DISABLE_JIT set: its kernels use SIMD intrinsics that "
        "exist only in compiled code. Unset NUMBA_DISABLE_JIT."
    )


def _infer_signature(args: tuple[Any, ...], strided_indices: tuple[int, ...]) -> tuple[Any, ...]:
    signature = [numba.typeof(argument) for argument in args]
    for index in strided_indices:
        signature[index] = types.Array(types.float64, args[index].ndim, "A", readonly=True)
    return tuple(signature)


def _add_cache_checksum(function: Callable[..., Any]) -> None:
    """Append a checksum of the function's dependencies to `__qualname__`, its name in the cache.

    Numba compiles callees and global constants into a kernel, but invalidates the cache only when
    the kernel's own file changes. A callee's name includes its checksum, so this is transitive.
    """
    dependencies = [
        str(_compute_file_checksum(__file__)),  # covers _COMPILE_OPTIONS
        str(_compute_file_checksum(linking.__file__)),
        str(_compute_file_checksum(function.__code__.co_filename)),
        *_serialize_namespace(function.__globals__),
    ]
    package = function.__module__.partition(".")[0]
    for value in function.__globals__.values():
        # A kernel can also read `module.CONSTANT`.
        if type(value) is ModuleType and value.__name__.partition(".")[0] == package:
            dependencies.extend(_serialize_namespace(vars(value)))
    checksum = zlib.crc32("\n".join(dependencies).encode())
    function.__qualname__ += f"_{checksum:08x}"


def _serialize_namespace(namespace: dict[str, Any]) -> Iterator[str]:
    for name in sorted(namespace):
        if not name.startswith("__") and (text := _serialize_global(namespace[name])):
            yield f"{name}={text}"


def _serialize_global(value: Any) -> str:
    """Return text that is equal in every process, or "" if no kernel can depend on `value`."""
    if _is_numba_function(value):
        function = value.__wrapped__
        return f"{function.__qualname__}:{_compute_file_checksum(function.__code__.co_filename)}"
    if isinstance(value, int | float | complex | str | bytes | np.generic):
        return repr(value)
    if isinstance(value, tuple):
        return repr([_serialize_global(item) for item in value])
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}:{zlib.crc32(value.tobytes())}"
    if isinstance(value, type) and issubclass(value, tuple):
        return repr(getattr(value, "_fields", ()))  # a NamedTuple's fields compile to indices
    return ""


def _is_numba_function(value: Any) -> bool:
    """Return whether `value` is a Numba dispatcher or intrinsic."""
    return type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__")


@cache
def _compute_file_checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())


class _CompileListener(event.Listener):
    """Logs one warning when compilation starts. Loading from the cache raises no event."""

    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        module_name = compile_event.data["dispatcher"].__module__
        if not self.has_logged and module_name.startswith("fuzzyfit"):
            self.has_logged = True
            logging.getLogger("fuzzyfit").warning(
                "Compiling kernels for this machine. This happens once; later runs use the cache."
            )

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())
