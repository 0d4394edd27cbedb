"""Importing the libraries that every analysis needs, without the parts that few need."""

import sys
from importlib import import_module

_PRELOADED_MODULES = ("sklearn.base", "sklearn.utils.validation", "scipy.optimize")
# These modules import for names, not for side effects. `sklearn` itself loads DLLs on Windows.
_LAZY_IMPORTERS = ("sklearn.base", "sklearn.utils", "scipy.optimize", "numpy.f2py")


def preload_libraries() -> None:
    """Import scikit-learn and SciPy with their own imports lazy, which skips some 300 modules.

    The import mode is process-wide, so only the command line calls this.
    """
    previous_mode = sys.get_lazy_imports()
    previous_filter = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(_is_lazy_import)
    sys.set_lazy_imports("all")
    try:
        for name in _PRELOADED_MODULES:
            import_module(name)
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)


def _is_lazy_import(importer: str | None, name: str, fromlist: tuple[str, ...] | None) -> bool:
    return importer is not None and importer.startswith(_LAZY_IMPORTERS)
