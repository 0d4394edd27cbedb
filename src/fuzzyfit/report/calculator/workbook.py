"""The layout of the calculator's workbook. Each row of its first sheet is one case."""

import io
from math import isfinite
from typing import Any

from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

from fuzzyfit.formula.symbolic import InputField
from fuzzyfit.report.calculator.formulas import (
    CONSTANT_SHEET,
    INPUT_SHEET,
    LEVEL_SHEET,
    ROW,
    STEP_SHEET,
    FormulaCompiler,
)
from fuzzyfit.report.calculator.specification import CalculatorSpecification
from fuzzyfit.summary.notation import format_number
from fuzzyfit.summary.sections import escape_control_characters
from fuzzyfit.version import __version__

# Row numbers count from 1, as in a spreadsheet.
HEADER_ROW = 6
FIRST_CASE_ROW = 8
N_CASES = 50
_CASE_ROWS = range(FIRST_CASE_ROW, FIRST_CASE_ROW + N_CASES)
_READY_CELL = f"{STEP_SHEET}!$A{ROW}"
_BORDER = {"border": 1, "border_color": "#D0D7DE"}
_HEADER = {"bold": True, "text_wrap": True, "valign": "vcenter", "align": "center", **_BORDER}
_INPUT = {"bg_color": "#FFF9E5", "locked": False, **_BORDER}
_FORMATS: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 15, "font_color": "#004A75"},
    "note": {"font_color": "#505B66"},
    "hint": {"font_color": "#505B66", "font_size": 9, "align": "center", "shrink": True, **_BORDER},
    "input_header": {"bg_color": "#F6E3A1", **_HEADER},
    "output_header": {"bg_color": "#004A75", "font_color": "#FFFFFF", **_HEADER},
    "header": {"bg_color": "#EEF1F4", **_HEADER},
    "number": _INPUT,
    "date": {"num_format": "yyyy-mm-dd", **_INPUT},
    "level": {
        "num_format": "@",
        "align": "center",
        **_INPUT,
    },  # text, so that 01 and =A1 stay as they are
    "output": _BORDER,
    "status": {"indent": 1, **_BORDER},
    "warning": {"font_color": "#A33A00", "bg_color": "#FDE9DD"},
}


def render_workbook(specification: CalculatorSpecification) -> bytes:
    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True}) as workbook:
        _WorkbookWriter(workbook, specification).write_sheets()
    return buffer.getvalue()


class _WorkbookWriter:
    def __init__(self, workbook: Workbook, specification: CalculatorSpecification) -> None:
        self._specification = specification
        self._fields = specification.formula.fields
        self._compiler = FormulaCompiler({field: index for index, field in enumerate(self._fields)})
        self._formats = {name: workbook.add_format(style) for name, style in _FORMATS.items()}
        number_format = f"0.{'0' * specification.decimal_places}".rstrip(".")
        self._formats["output"].set_num_format(number_format)
        self._workbook = workbook
        self._sheet = workbook.add_worksheet(INPUT_SHEET)

    def write_sheets(self) -> None:
        self._write_introduction()
        for column, field in enumerate(self._fields):
            self._write_input_column(column, field)
        self._write_output_columns()
        self._write_constants(self._workbook.add_worksheet(CONSTANT_SHEET))
        self._write_steps(self._workbook.add_worksheet(STEP_SHEET))
        if any(field.levels for field in self._fields):
            self._write_levels(self._workbook.add_worksheet(LEVEL_SHEET))
        for sheet in self._workbook.worksheets():
            sheet.protect(options={"format_cells": True, "format_columns": True})  # no password

    def _write_text(self, sheet: Any, row: int, column: int, text: str, style: str) -> None:
        sheet.write_string(row - 1, column, escape_control_characters(text), self._formats[style])

    def _write_formulas(self, sheet: Any, column: int, formula: str, style: str = "") -> None:
        """Write `formula` for every case. An empty cached result makes programs calculate it."""
        for row in _CASE_ROWS:
            text = "=" + formula.replace(ROW, str(row))
            sheet.write_formula(row - 1, column, text, self._formats.get(style), "")

    def _write_introduction(self) -> None:
        specification = self._specification
        sheet = self._sheet
        remarks = [f"Made with fuzzyfit {__version__}."]
        if specification.limits is not None:
            for word, limit in zip(("below", "above"), specification.limits):
                if isfinite(limit):
                    remarks.append(f"No prediction is {word} {limit:g}.")
        if specification.input_range is None:
            remarks.append("The model does not record its fitted range, so that is not checked.")
        instruction = (
            "Type one case in each row of the yellow cells. Its prediction appears beside it."
        )
        self._write_text(sheet, 1, 0, specification.title, "title")
        for row, text in enumerate([specification.formula_text, instruction, " ".join(remarks)], 2):
            self._write_text(sheet, row, 0, text, "note")
        sheet.set_row(0, 26)
        sheet.set_row(HEADER_ROW - 1, 32)
        sheet.freeze_panes(FIRST_CASE_ROW - 1, 0)
        sheet.set_selection(FIRST_CASE_ROW - 1, 0, FIRST_CASE_ROW - 1, 0)
        sheet.hide_gridlines(2)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)

    def _write_input_column(self, column: int, field: InputField) -> None:
        sheet = self._sheet
        style = "number"
        validation: dict[str, Any] = {
            "validate": "decimal",
            "criteria": ">",
            "value": -1e300,
            "error_message": "Type a date." if field.is_date else "Type a number.",
        }
        if field.levels:
            letter = xl_col_to_name(column)
            source = f"={LEVEL_SHEET}!${letter}$2:${letter}${len(field.levels) + 1}"
            validation = {"validate": "list", "source": source}
            style = "level"
        elif field.is_date:
            style = "date"
        text_length = max(map(len, [field.name, *field.levels]))
        sheet.set_column(column, column, min(max(text_length + 3, 14), 30))
        self._write_text(sheet, HEADER_ROW, column, field.name, "input_header")
        self._write_text(sheet, HEADER_ROW + 1, column, self._describe_field(field), "hint")
        for row in _CASE_ROWS:
            sheet.write_blank(row - 1, column, None, self._formats[style])
        sheet.data_validation(_CASE_ROWS[0] - 1, column, _CASE_ROWS[-1] - 1, column, validation)

    def _describe_field(self, field: InputField) -> str:
        if field.levels:
            return "choose from the list"
        if field.is_date:
            return "a date"
        input_range = self._specification.input_range
        definitions = self._specification.formula.inputs.columns.definitions
        for index, definition in enumerate(definitions):
            if definition.op == "element":  # the centre of a fuzzy input
                vector, part_index = definition.args
                definition = vector.definitions[part_index]
            if input_range is not None and definition.args == (field,):
                low = format_number(input_range.low[index])
                return f"{low} to {format_number(input_range.high[index])}"
        return "a number"

    def _write_output_columns(self) -> None:
        sheet = self._sheet
        outputs = self._specification.outputs
        formulas = list(map(self._compiler.compile, outputs.values()))
        conditions = self._specification.formula.conditions
        is_valid = "+".join(map(self._compiler.compile, conditions)) or "0"
        is_valid = f"{is_valid}={len(conditions)}"
        # Any error in a term makes the sum an error.
        is_computed = f"IF(ISERROR({'+'.join(formulas)}),FALSE,{is_valid})"
        for column, (name, formula) in enumerate(zip(outputs, formulas), len(self._fields)):
            self._write_text(sheet, HEADER_ROW, column, name, "output_header")
            self._write_text(sheet, HEADER_ROW + 1, column, "predicted", "hint")
            guarded = f'IF({_READY_CELL},IF({is_computed},{formula},""),"")'
            self._write_formulas(sheet, column, guarded, "output")
            sheet.set_column(column, column, 12)
        self._write_status_column(len(self._fields) + len(outputs), is_valid, is_computed)

    def _write_status_column(self, column: int, is_valid: str, is_computed: str) -> None:
        sheet = self._sheet
        status = '"OK"'
        if (flags := self._specification.range_flags) is not None:
            values = self._compiler.get_range(flags)
            names = self._compiler.get_range(flags, f"${HEADER_ROW}")
            status = f"IF(SUM({values})>0,INDEX({names},1,MATCH(1,{values},0)),{status})"
        status = f'IF({is_computed},{status},"A term is undefined for these inputs")'
        invalid = '"Unknown category or invalid fuzzy number"'
        status = f"IF(IFERROR({is_valid},TRUE),{status},{invalid})"
        if self._fields:
            cells = f"$A{ROW}:${xl_col_to_name(len(self._fields) - 1)}{ROW}"
            incomplete = f'IF(COUNTA({cells})=0,"","An input is missing or is not a number")'
            status = f"IF({_READY_CELL},{status},{incomplete})"
        self._write_text(sheet, HEADER_ROW, column, "check", "output_header")
        self._write_text(sheet, HEADER_ROW + 1, column, "", "hint")
        self._write_formulas(sheet, column, status, "status")
        sheet.set_column(column, column, 42)
        cell = f"${xl_col_to_name(column)}{FIRST_CASE_ROW}"
        rule = {
            "type": "formula",
            "criteria": f'=AND({cell}<>"",{cell}<>"OK")',
            "format": self._formats["warning"],
        }
        first_output = len(self._fields)
        sheet.conditional_format(_CASE_ROWS[0] - 1, first_output, _CASE_ROWS[-1] - 1, column, rule)

    def _compile_ready_test(self) -> str:
        """Return a formula for whether every input is filled, with a number where it needs one."""
        if not self._fields:
            return "TRUE"
        last_column = xl_col_to_name(len(self._fields) - 1)
        cells = f"{INPUT_SHEET}!$A{ROW}:${last_column}{ROW}"
        tests = [f"COUNTA({cells})={len(self._fields)}"]
        level_cells = [
            self._compiler.get_field_cell(field) for field in self._fields if field.levels
        ]
        # A pasted level may be a number, which must not count as a numeric input.
        pasted_numbers = "".join(f"-COUNT({cell})" for cell in level_cells)
        tests.append(f"COUNT({cells}){pasted_numbers}={len(self._fields) - len(level_cells)}")
        return f"AND({','.join(tests)})"

    def _write_steps(self, sheet: Any) -> None:
        self._write_text(sheet, 1, 0, "Intermediate results", "title")
        self._write_text(sheet, 2, 0, f"Each row belongs to the same row of {INPUT_SHEET}.", "note")
        self._write_text(sheet, HEADER_ROW, 0, "All inputs are given", "header")
        self._write_formulas(sheet, 0, self._compile_ready_test())
        for column, (name, formula) in enumerate(self._compiler.steps, 1):
            self._write_text(sheet, HEADER_ROW, column, name, "header")
            self._write_formulas(sheet, column, f'IF($A{ROW},{formula},"")')
        sheet.set_row(HEADER_ROW - 1, 48)
        sheet.set_column(0, len(self._compiler.steps), 16)

    def _write_constants(self, sheet: Any) -> None:
        for row, names in self._compiler.constant_headers.items():
            for column, name in enumerate(names, 1):
                self._write_text(sheet, row, column, name, "header")
        for constants, row in self._compiler.constant_rows.items():
            self._write_text(sheet, row, 0, constants.name, "note")
            sheet.write_row(row - 1, 1, constants.values.tolist())
        lengths = [len(constants.values) for constants in self._compiler.constant_rows]
        sheet.set_column(0, 0, 30)
        sheet.set_column(1, max(lengths, default=1), 16)

    def _write_levels(self, sheet: Any) -> None:
        for column, field in enumerate(self._fields):
            if field.levels:
                self._write_text(sheet, 1, column, field.name, "header")
            for row_index, level in enumerate(field.levels, 1):
                sheet.write_string(row_index, column, level)
        sheet.set_column(0, len(self._fields), 20)
