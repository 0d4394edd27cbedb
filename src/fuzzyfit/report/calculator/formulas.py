"""Symbolic expressions as spreadsheet formulas, and the cells of their steps and constants."""

from collections.abc import Mapping

from xlsxwriter.utility import xl_col_to_name

from fuzzyfit.formula.symbolic import InputField
from fuzzyfit.fuzzy.symbolic import Constants, Expression, Vector, make_calculator_error
from fuzzyfit.io.writing import MAX_SHEET_COLUMNS

INPUT_SHEET = "Calculator"
STEP_SHEET = "Steps"
CONSTANT_SHEET = "Coefficients"
LEVEL_SHEET = "Lists"
ROW = "{row}"  # the placeholder for a case's row number, which is the same on every sheet
_MAX_FORMULA_LENGTH = 8_000  # Excel's limit is 8,192

# Only functions of Excel 2007, which every spreadsheet program has.
_TEMPLATES = {
    **{op: f"({{}}{op}{{}})" for op in "+-*/"},
    **{op: f"IF({{}}{op}{{}},1,0)" for op in ("<", "<=", ">", ">=")},
    "==": "IF({}={},1,0)",
    "!=": "IF({}<>{},1,0)",
    "**": "POWER({},{})",
    "min": "MIN({},{})",
    "max": "MAX({},{})",
    "abs": "ABS({})",
    "sign": "SIGN({})",
    "sqrt": "SQRT({})",
    "exp": "EXP({})",
    "log": "LN({})",
    "log10": "LOG10({})",
    "sin": "SIN({})",
    "cos": "COS({})",
    "sum": "SUM({})",
    "largest": "MAX({})",
    "dot": "SUMPRODUCT({},{})",
    "squared_distance": "SUMXMY2({},{})",
    "search": "MATCH({},{},1)",
    "take": "INDEX({},1,{})",
    # 25569 is the serial number of 1970-01-01.
    "year": "YEAR({}+25569)",
    "month": "MONTH({}+25569)",
    "dayofyear": "(INT({0}+25569)-DATE(YEAR({0}+25569),1,0))",
}


class FormulaCompiler:
    """Compiles expressions, and allocates cells to the vectors and constants that they use.

    No user's text enters a formula: names and levels are referenced in their own cells.

    Attributes
    ----------
    steps : list of (str, str)
        The name and the formula of each column of the step sheet, from column B.
    constant_rows : dict of Constants to int
        The row number, from 1, of each array on the constant sheet.
    constant_headers : dict of int to tuple of str
        The names that go above those arrays, by row number.
    """

    def __init__(self, field_columns: Mapping[InputField, int]) -> None:
        self.steps: list[tuple[str, str]] = []
        self.constant_rows: dict[Constants, int] = {}
        self.constant_headers: dict[int, tuple[str, ...]] = {}
        self._field_columns = field_columns
        self._first_columns: dict[Vector, int] = {}
        self._last_header: tuple[str, ...] | None = None
        self._last_constant_row = -1

    def compile(self, expression: Expression) -> str:
        """Return a formula without its equals sign, with the placeholder `ROW`."""
        match expression.op, expression.args:
            case "number", (value,):
                text = repr(value).removesuffix(".0").upper()
                return f"({text})" if text.startswith("-") else text
            case "field", (field,):
                cell = self.get_field_cell(field)
                return f"({cell}-25569)" if field.is_date else cell
            case "is_level", (field, index):
                # Unlike "=", EXACT is case-sensitive.
                level_cell = f"{LEVEL_SHEET}!${self.get_field_column(field)}${index + 2}"
                return f"IF(EXACT({self.get_field_cell(field)},{level_cell}),1,0)"
            case "element", (vector, index):
                return f"{STEP_SHEET}!${xl_col_to_name(self._allocate(vector) + index)}{ROW}"
        vectors = [arg for arg in expression.args if isinstance(arg, Vector)]
        header = vectors[0].names if vectors else ()
        operands = [self._compile_operand(arg, header) for arg in expression.args]
        formula = _TEMPLATES[expression.op].format(*operands)
        if len(formula) > _MAX_FORMULA_LENGTH:
            raise make_calculator_error("one of its terms is too long for a spreadsheet formula")
        return formula

    def get_field_column(self, field: InputField) -> str:
        return xl_col_to_name(self._field_columns[field])

    def get_field_cell(self, field: InputField) -> str:
        return f"{INPUT_SHEET}!${self.get_field_column(field)}{ROW}"

    def get_range(self, vector: Vector, row: str = ROW) -> str:
        first_column = self._allocate(vector)
        first = xl_col_to_name(first_column)
        last = xl_col_to_name(first_column + len(vector) - 1)
        return f"{STEP_SHEET}!${first}{row}:${last}{row}"

    def _compile_operand(
        self, operand: Expression | Vector | Constants, header: tuple[str, ...]
    ) -> str:
        if isinstance(operand, Expression):
            return self.compile(operand)
        if isinstance(operand, Vector):
            return self.get_range(operand)
        if operand not in self.constant_rows:
            self._allocate_constants(operand, header)
        row = self.constant_rows[operand]
        return f"{CONSTANT_SHEET}!$B${row}:${xl_col_to_name(len(operand.values))}${row}"

    def _allocate(self, vector: Vector) -> int:
        """Return the index of the first column of `vector`, which follows its dependencies."""
        if vector not in self._first_columns:
            formulas = list(map(self.compile, vector.definitions))
            self._first_columns[vector] = 1 + len(self.steps)
            self.steps += zip(vector.names, formulas)
            _check_column_count(1 + len(self.steps))
        return self._first_columns[vector]

    def _allocate_constants(self, constants: Constants, header: tuple[str, ...]) -> None:
        _check_column_count(1 + len(constants.values))
        if header != self._last_header:
            self._last_constant_row += 2  # an empty row, then the header
            self.constant_headers[self._last_constant_row] = header
            self._last_header = header
        self._last_constant_row += 1
        self.constant_rows[constants] = self._last_constant_row


def _check_column_count(column_count: int) -> None:
    if column_count > MAX_SHEET_COLUMNS:
        raise make_calculator_error(f"it needs more than a sheet's {MAX_SHEET_COLUMNS:,} columns")
