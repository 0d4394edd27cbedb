"""Loads or compiles the kernels of the main methods, while the user chooses columns."""

import threading
from functools import cache
from itertools import islice

from fuzzyfit.app.figures import draw_case
from fuzzyfit.datasets import EXAMPLES
from fuzzyfit.errors import suppress_fit_warnings
from fuzzyfit.estimators.registry import COMPARED_BY_DEFAULT, DEFAULT_METHOD
from fuzzyfit.model.api import fit

_ROW_COUNT = 150
_ANALYSIS_COUNT = 3


@cache
def start_warm_up() -> None:
    """Only the first call has an effect."""
    threading.Thread(target=_compile_kernels, daemon=True).start()


def _compile_kernels() -> None:
    example = EXAMPLES["snow"]
    table = example.load().head(_ROW_COUNT)
    with suppress_fit_warnings():
        model = fit(example.formula, table, DEFAULT_METHOD)
        list(islice(model.iterate_diagnostics(), _ANALYSIS_COUNT))
        draw_case(model.predict(table.head(1)), None, "", "").render("svg")
        for method in COMPARED_BY_DEFAULT:
            fit(example.formula, table, method).predict(table)
