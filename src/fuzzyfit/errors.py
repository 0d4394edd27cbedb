"""Messages, and the exceptions and warnings that carry them.

No logic may depend on the wording of a message. It tests `code`, `values` or the typed parts.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from string.templatelib import Template, convert
from typing import Any, Self

MAX_SUGGESTIONS = 30
_PACKAGE_DIRECTORY = str(Path(__file__).parent)
# The codes of the suppressed warnings. None stands for all of them.
_suppressed_codes: ContextVar[tuple[str | None, ...]] = ContextVar("suppressed_codes", default=())
_collected_warnings: ContextVar[list[Any] | None] = ContextVar("collected_warnings", default=None)


@dataclass(frozen=True)
class Option:
    """An option that a message refers to. Each interface spells it its own way.

    `name` is the Python keyword, and `value` the suggested value, if there is one.
    """

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is None else f"{self.name}={self.value!r}"


@dataclass(frozen=True)
class Location:
    """A row as the user knows it, such as "soil.csv, row 14" or "sample A7"."""

    label: Any
    naming: str = "row"
    source: str = ""

    @property
    def is_row_number(self) -> bool:
        """Whether `label` counts the rows of a file."""
        return self.naming == Location.naming and not isinstance(self.label, str)

    def __str__(self) -> str:
        row = f"{self.naming} {self.label}"
        return f"{self.source}, {row}" if self.source else row


type MessagePart = str | Option | Location


class Message(str):
    """Text with a stable `code` and the `values` that it reports.

    As a string it has the Python spelling of each option. A t-string keeps any `Option`,
    `Location` or nested `Message` in `parts`, so that an interface can reword them.
    """

    code: str
    values: dict[str, Any]
    parts: tuple[MessagePart, ...]

    def __new__(cls, text: str | Template, code: str = "", **values: Any) -> Self:
        if isinstance(text, Message):
            return cls._from_parts(text.parts, code or text.code, text.values | values)
        parts = tuple(_split_template(text)) if isinstance(text, Template) else (text,)
        return cls._from_parts(parts, code, values)

    @classmethod
    def _from_parts(cls, parts: tuple[MessagePart, ...], code: str, values: dict[str, Any]) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        message.code = code
        message.values = values
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return Message._from_parts, (self.parts, self.code, self.values)

    def replace_parts[Part](
        self, part_type: type[Part], function: Callable[[Part], MessagePart]
    ) -> Message:
        """Return a copy with `function(part)` in place of each part of this type."""
        parts = (function(part) if isinstance(part, part_type) else part for part in self.parts)
        return self._from_parts(tuple(parts), self.code, self.values)


def _split_template(template: Template) -> Iterator[MessagePart]:
    for item in template:
        if isinstance(item, str):
            yield item
        elif isinstance(item.value, Option | Location):
            yield item.value
        elif isinstance(item.value, Message | Template):
            yield from Message(item.value).parts
        else:
            yield format(convert(item.value, item.conversion), item.format_spec)


class InputError(ValueError):
    """Invalid data or settings. The message names the cause and the location.

    Attributes
    ----------
    code : str
        A stable name for the cause, or "" where no program needs one.
    values : dict
        The values that belong to `code`.
    """

    def __init__(self, message: str | Template, code: str = "", **values: Any) -> None:
        self.message = Message(message, code, **values)
        self.code = self.message.code
        self.values = self.message.values
        super().__init__(self.message)

    def __str__(self) -> str:
        return "".join(self.message)


class RowError(InputError):
    """An invalid value in one row. `location` is None until a caller knows the row's label."""

    def __init__(
        self,
        row_index: int,
        problem: str | Template,
        hint: str | Template = "",
        location: Location | None = None,
    ) -> None:
        self.row_index = row_index
        self.problem = Message(problem)
        self.hint = Message(hint)
        self.location = location
        row = location or f"row {row_index} (counting from 0)"
        separator = " " if self.hint else ""
        super().__init__(t"{row}: {self.problem}.{separator}{self.hint}", "invalid_row")

    def __reduce__(self) -> tuple[Any, ...]:
        return RowError, (self.row_index, self.problem, self.hint, self.location)

    def with_location(self, location: Location) -> RowError:
        return RowError(self.row_index, self.problem, self.hint, location)


class FitWarning(UserWarning):
    """Something about a fit or a prediction that its user should know."""


def emit_warning(message: Message) -> None:
    """Issue a FitWarning at the caller's line, unless `suppress_fit_warnings` is active."""
    if {None, message.code}.intersection(_suppressed_codes.get()):
        return
    if (collected := _collected_warnings.get()) is not None:
        collected.append(message)
    else:
        warnings.warn(FitWarning(message), skip_file_prefixes=(_PACKAGE_DIRECTORY,), stacklevel=2)


@contextmanager
def collect_fit_warnings() -> Iterator[list[Message]]:
    """Append this thread's warnings to a list. `warnings.catch_warnings` is not thread-safe."""
    collected: list[Message] = []
    token = _collected_warnings.set(collected)
    try:
        yield collected
    finally:
        _collected_warnings.reset(token)


@contextmanager
def suppress_fit_warnings(code: str | None = None) -> Iterator[None]:
    """Silence the warnings with this code, or all of them, in this thread."""
    token = _suppressed_codes.set((*_suppressed_codes.get(), code))
    try:
        yield
    finally:
        _suppressed_codes.reset(token)


def suggest_name(name: object, known_names: Iterable[str]) -> str:
    """Return a sentence that offers the closest of `known_names`, or else lists them."""
    names = list(known_names)
    by_casefold = {known.casefold(): known for known in names}
    if matches := get_close_matches(str(name).casefold(), by_casefold, n=1):
        return f"Did you mean {by_casefold[matches[0]]!r}?"
    ellipsis = ", ..." if len(names) > MAX_SUGGESTIONS else ""
    return f"Choose from: {', '.join(names[:MAX_SUGGESTIONS])}{ellipsis}."
