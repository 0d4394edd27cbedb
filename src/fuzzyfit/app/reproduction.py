"""The Python code and the command that repeat an analysis."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

import pandas as pd

from fuzzyfit.app.source import Source
from fuzzyfit.app.specification import Specification
from fuzzyfit.datasets import EXAMPLES
from fuzzyfit.io.table import Dialect
from fuzzyfit.io.writing import write_table

SCALE_FILE_NAME = "scale.csv"


def format_python(specification: Specification) -> str:
    source = specification.source
    keywords = {"method": specification.method} | specification.keywords
    call = _format_call("ff.fit", [specification.formula, source.path.name], keywords)
    text_lines = ["import fuzzyfit as ff", "", *_format_python_source(source)]
    return "\n".join([*text_lines, f"model = {call}", "print(model.summary())"])


def _format_python_source(source: Source) -> list[str]:
    """Return the statements that write the file, unless it is the user's own."""
    export = f".to_csv({source.path.name!r}, index=False)"
    if source.example is not None:
        return [f"ff.datasets.{EXAMPLES[source.example].load.__name__}(){export}"]
    if source.readings is None:
        return []
    readings = source.readings
    keywords = source.aggregation | readings.read_options
    call = _format_call("ff.aggregate", [readings.path.name], keywords)
    return [*_format_python_source(readings), call + export]


def _format_call(function_name: str, arguments: list[Any], keywords: dict[str, Any]) -> str:
    items = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
    return f"{function_name}(\n{''.join(f'    {item},\n' for item in items)})"


def format_command(specification: Specification) -> str | None:
    """Return None if a list has an item with a comma, which the command line would split."""
    source = specification.source
    keywords = {"method": specification.method} | specification.keywords
    if "scale" in keywords:
        keywords["scale"] = SCALE_FILE_NAME
    commands = [(["fit", source.path.name, specification.formula], keywords)]
    while source.readings is not None:
        keywords = source.aggregation | source.readings.read_options | {"output": source.path.name}
        source = source.readings
        commands.insert(0, (["aggregate", source.path.name], keywords))
    lists = [item for _, options in commands for item in options.values() if isinstance(item, list)]
    if any("," in str(item) for items in lists for item in items):
        return None
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return "\n".join(
        join(["fuzzyfit", *arguments, *_format_flags(options)]) for arguments, options in commands
    )


def _format_flags(keywords: dict[str, Any]) -> list[str]:
    arguments = []
    for name, value in keywords.items():
        flag = name.removeprefix("n_").replace("_", "-")
        if value is False:
            arguments.append(f"--no-{flag}")
        elif isinstance(value, list | tuple):
            items = ("none" if item is None else str(item) for item in value)
            arguments += [f"--{flag}", ",".join(items)]
        else:
            arguments += [f"--{flag}", "tab" if value == "\t" else str(value)]
    return arguments


def write_scale(specification: Specification, path: Path) -> None:
    """The command reads this file with the encoding and the decimal mark of the table."""
    scale = specification.options["scale"]
    rows = [(word, *ends) for word, ends in scale.items()]
    frame = pd.DataFrame(rows, columns=["word", "low", "mode", "high"])
    options = specification.source.read_options
    dialect = Dialect(";", options.get("decimal", "."), options.get("encoding", "utf-8"), True)
    write_table(frame, path, dialect)
