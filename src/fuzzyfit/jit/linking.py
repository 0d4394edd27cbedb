"""A Numba compiler that optimises and emits each function once, which shortens the first run.

Numba links the IR of all callees into each caller, and optimises and emits it again at every level
of the call tree. Here a function without a Python wrapper stays as IR until a kernel links it, and
a kernel calls another kernel through its symbol.

This overrides private methods of Numba. tests/test_jit.py checks that they still take effect.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_WRAPPER_PREFIX = "_ZN7cpython"
_kernels: dict[tuple[str, str], Any] = {}  # dispatchers, by module and qualified name


def register_kernel(dispatcher: Any) -> None:
    """Make compiled code call `dispatcher` through its symbol."""
    _kernels[dispatcher.py_func.__module__, dispatcher.py_func.__qualname__] = dispatcher


@dataclass(frozen=True)
class _KernelImport:
    """A callee's specialisation. The cache stores it, and calls it before it loads the caller."""

    module_name: str
    qualified_name: str
    argument_types: tuple[Any, ...]
    symbol: str  # as the caller knows it; a callee that is compiled again gets another

    def __call__(self) -> None:
        import_module(self.module_name)
        dispatcher = _kernels[self.module_name, self.qualified_name]
        if self.argument_types not in dispatcher.overloads:
            was_disabled = not dispatcher._can_compile  # by `jit_strided`
            dispatcher.disable_compile(False)
            try:
                dispatcher.compile(self.argument_types)
            finally:
                dispatcher.disable_compile(was_disabled)
        result = dispatcher.overloads[self.argument_types]
        address = result.library.get_pointer_to_function(result.fndesc.mangled_name)
        llvm.add_symbol(self.symbol, address)


def _find_kernel_import(library: Any) -> _KernelImport | None:
    """Return the import of the kernel that `library` holds, or None for any other function."""
    for key, dispatcher in list(_kernels.items()):
        for argument_types, result in dispatcher.overloads.items():
            if result.library is library:
                return _KernelImport(*key, argument_types, result.fndesc.mangled_name)
    return None


class _CodeLibrary(JITCodeLibrary):
    _has_wrapper = False

    def add_linking_library(self, library: Any) -> None:
        if kernel_import := _find_kernel_import(library):
            kernel_import()
            self._reload_init.add(kernel_import)
        else:
            super().add_linking_library(library)

    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if function.name.startswith(_WRAPPER_PREFIX):
                # Unboxing is long and runs once a call. This also keeps the body from being copied.
                function.attributes.add("noinline")
                function.attributes.add("optnone")
                self._has_wrapper = True
        super().add_ir_module(ir_module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout
        if not self._has_wrapper:  # the wrapper's module comes last, and has nothing to optimise
            super()._optimize_functions(module)

    def _optimize_final_module(self) -> None:
        if self._has_wrapper:
            super()._optimize_final_module()
            return
        self._shared_module = self._final_module.clone()
        _set_linkage(self._shared_module, "linkonce_odr")
        _set_linkage(self._final_module, "available_externally")  # LLVM emits no code for these


def _set_linkage(module: Any, linkage: str) -> None:
    for function in module.functions:
        if not function.is_declaration and function.linkage != llvm.Linkage.internal:
            function.linkage = linkage


class KernelCompiler(Compiler):
    """The `pipeline_class` of every compiled function."""

    def compile_extra(self, function: Any) -> Any:
        # Numba's implementations of the NumPy functions that `function` calls stay as IR too.
        # The global compiler lock keeps other threads from seeing the change.
        codegen = self.state.targetctx.codegen()
        previous_class = codegen._library_class
        codegen._library_class = _CodeLibrary
        try:
            return super().compile_extra(function)
        finally:
            codegen._library_class = previous_class
