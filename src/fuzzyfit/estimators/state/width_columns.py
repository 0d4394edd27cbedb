"""The stored definitions of the columns that hold the widths of fuzzy inputs."""

from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from fuzzyfit.fuzzy.coded_matrix import MAX_COLUMNS
from fuzzyfit.serialization import Count, Record, require
from fuzzyfit.solvers.linear.width_columns import WidthColumn

MAX_WIDTHS = 5
WidthName = Literal["core", "left", "right", "outer_left", "outer_right"]


class WidthColumnState(Record):
    input: Count
    parts: Annotated[list[WidthName], Field(min_length=1, max_length=MAX_WIDTHS)]

    @model_validator(mode="after")
    def check_input(self, info: ValidationInfo) -> Self:
        require(self.input in (info.context or {})["fuzzy_inputs"], "is not of a fuzzy input")
        return self


class WidthColumnsState(Record):
    width_columns: Annotated[list[WidthColumnState], Field(max_length=MAX_WIDTHS * MAX_COLUMNS)]

    def to_columns(self) -> list[WidthColumn]:
        return [WidthColumn(column.input, tuple(column.parts)) for column in self.width_columns]
