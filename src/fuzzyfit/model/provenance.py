"""How a result was requested, so that its report can say how to repeat it."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_LITERAL_ITEMS = 100


@dataclass(frozen=True)
class Provenance:
    """`command` is the Python call or the command line that repeats the result."""

    method: str
    seed: int
    command: str = ""


def format_python_call(function: str, formula: Any, data: Any, keywords: dict[str, Any]) -> str:
    """A table or an array appears as the name of its keyword."""
    arguments = [repr(formula), _format_literal(data, "data")]
    for name, value in keywords.items():
        if value is not None:
            arguments.append(f"{name}={_format_literal(value, name)}")
    return f"ff.{function}({', '.join(arguments)})"


def _format_literal(value: Any, name: str) -> str:
    if isinstance(value, os.PathLike):
        value = str(value)
    if isinstance(value, np.generic):
        value = value.item()
    is_short_list = isinstance(value, list | tuple) and len(value) <= MAX_LITERAL_ITEMS
    items = value if is_short_list else [value]
    return (
        repr(value) if all(isinstance(item, str | int | float | None) for item in items) else name
    )
