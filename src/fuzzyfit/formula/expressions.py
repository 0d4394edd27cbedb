"""The nodes of a formula's syntax tree, and the operators and functions that they may apply."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fuzzyfit.errors import InputError, suggest_name
from fuzzyfit.fuzzy.reference import check_reference_pair

MAX_DEGREE = 10
MAX_LAG = 100_000
_MAX_DAYS = 1e9  # far beyond year 9999, and within the range of datetime64


def _extract_date_field(field_name: str, days: np.ndarray) -> np.ndarray:
    """Return the year, month or day of the year of `days` since 1970-01-01."""
    is_valid = np.abs(days) < _MAX_DAYS
    dates = np.floor(np.where(is_valid, days, 0)).astype(np.int64).astype("datetime64[D]")
    years = dates.astype("datetime64[Y]")
    if field_name == "year":
        values = years.astype(np.int64) + 1970
    else:
        unit = "M" if field_name == "month" else "D"
        values = (dates.astype(f"datetime64[{unit}]") - years).astype(np.int64) + 1
    return np.where(is_valid, values, np.nan)


DATE_FUNCTIONS = ("year", "month", "dayofyear")
OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "+": np.add,
    "-": np.negative,  # a - b is parsed as a + (-b)
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
ELEMENTWISE_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "I": np.asarray,
    "exp10": partial(np.power, 10.0),
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "exp2": np.exp2,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    **{name: partial(_extract_date_field, name) for name in DATE_FUNCTIONS},
}
SCALING_FUNCTIONS = ("center", "scale", "standardize")
FUZZY_FUNCTIONS = ("spreads", "bounds", "labels")


class Lag(NamedTuple):
    """The table column `source`, `steps` rows earlier in time."""

    source: str
    steps: int


@dataclass(frozen=True)
class Node:
    """A column, a constant, an operator or a function call. Equality ignores `text`.

    Attributes
    ----------
    op : str
        An operator, a function name, "column", "number", "string", "tuple" or ".".
    args : tuple of Node
        The operands or positional arguments.
    value : object
        The column name, the constant, or the function's options.
    text : str
        The source text of the node.
    lag : Lag or None
        For a lagged column, whose `value` is then a name such as "lag(x, 1)".
    """

    op: str
    args: tuple[Node, ...] = ()
    value: Any = None
    text: str = field(default="", compare=False)
    lag: Lag | None = None

    @property
    def is_one_cell(self) -> bool:
        """Whether this is bounds(cell) or spreads(cell)."""
        return self.op in ("bounds", "spreads") and self.value.inner_count == 1

    @cached_property
    def depth(self) -> int:
        return 1 + max((arg.depth for arg in self.args), default=0)

    @property
    def display_name(self) -> str:
        """The source text without back quotes or repeated whitespace."""
        if self.op == "column":
            return self.value
        return " ".join(self.text.replace("`", "").split())

    @property
    def short_name(self) -> str:
        """The display name; for a fuzzy number, that of its centre or of its core's bounds."""
        if self.op not in FUZZY_FUNCTIONS:
            return self.display_name
        if self.op != "bounds":
            return self.args[0].display_name
        inner_count = self.value.inner_count
        core_low = self.args[(inner_count - 1) // 2].display_name
        core_high = self.args[inner_count // 2].display_name
        return core_low if core_low == core_high else f"[{core_low}, {core_high}]"

    @property
    def transform_degree(self) -> int:
        """The degree of the polynomial that is fitted to the data, or 0 for a stateless node."""
        if self.op == "poly":
            return 0 if self.value.raw else self.value.degree
        return 1 if self.op in SCALING_FUNCTIONS else 0

    def walk(self) -> Iterator[Node]:
        """Yield this node and its descendants in preorder."""
        yield self
        for arg in self.args:
            yield from arg.walk()


class FuzzyOptions(NamedTuple):
    """The options of spreads(...) or bounds(...).

    The first `inner_count` arguments define the inner layer, and the remainder the outer layer.
    """

    inner_count: int
    reference: tuple[str, str]


class PolynomialOptions(NamedTuple):
    degree: int
    raw: bool


class _Signature(NamedTuple):
    positional_counts: tuple[int, ...]
    keywords: tuple[str, ...]
    usage: str


_UNARY_FUNCTIONS = (*ELEMENTWISE_FUNCTIONS, "center", "C", "labels")
_SIGNATURES = {
    **{name: _Signature((1,), (), f"{name}(x)") for name in _UNARY_FUNCTIONS},
    "scale": _Signature((1,), ("ddof",), "scale(x)"),
    "standardize": _Signature((1,), ("ddof",), "standardize(x)"),
    "lag": _Signature((1, 2), (), "lag(x) or lag(x, 2)"),
    "Q": _Signature((1,), (), 'Q("a name")'),
    "poly": _Signature((1, 2), ("degree", "raw"), "poly(x, 2) or poly(x, 2, raw=True)"),
    "spreads": _Signature(
        (1, 2, 3),
        ("outer", "reference"),
        "spreads(center, spread) or spreads(center, left, right), with outer=spread or "
        "outer=(left, right) for a second layer; or spreads(column) for cells such as 16.5 ± 0.8",
    ),
    "bounds": _Signature(
        (1, 2, 3, 4),
        ("outer", "reference"),
        "bounds(low, high), bounds(low, mode, high) or bounds(a, b, c, d), with "
        "outer=(low, high) for a second layer; or bounds(column) for cells such as [15, 18]",
    ),
}
# Functions of R, pandas or other formula libraries that a formula does not have.
_FUNCTION_ADVICE = {
    "min max pmin pmax minimum maximum clip": (
        "To limit x at 5, write I(x * (x < 5) + 5 * (x >= 5)). To reduce readings to their minimum "
        "and maximum, use aggregate."
    ),
    "bs ns cr cc s te spline rcs lo": (
        "For a curve, write poly(x, 3), or use the method anfis or clusterwise."
    ),
    "mean median sum sd std var": (
        "Write center(x) or scale(x) to standardise. To summarise groups of rows, use aggregate."
    ),
    "factor as.factor category categorical": "Write C(x) for a categorical input.",
    "diff": "Write I(x - lag(x)) for the change since the previous time.",
    "shift l": "Write lag(x, 1) for the previous value.",
    "lead": "Future values cannot be inputs. Write lag(x, 1) for the previous value.",
    "ln": "Write log(x) for the natural logarithm.",
    "pow power square": "Write I(x ** 2) for a power.",
    "ifelse where if cut": "A comparison gives 1 or 0, as in I(x > 5) or I(x * (x > 5)).",
    "offset": "Subtract it from the response, as in I(y - x) ~ z.",
    "cbind c interval": "Write bounds(low, high) or spreads(center, spread) for a fuzzy number.",
    "day weekday dayofweek week quarter hour yday": (
        "For a date, write year(d), month(d) or dayofyear(d)."
    ),
}


def build_call(name: str, args: tuple[Node, ...], keywords: dict[str, Node], text: str) -> Node:
    """Validate the call `name(*args, **keywords)`, whose source is `text`, and return its node."""
    name = name.removeprefix("np.").removeprefix("numpy.")
    signature = _get_signature(name)
    call = Node(name, args, text=text)
    if len(args) not in signature.positional_counts or keywords.keys() - signature.keywords:
        raise _make_usage_error(call)
    if name == "Q":
        return _build_quoted_column(call)
    if name == "lag":
        return _build_lag(call)
    is_one_cell = "outer" in signature.keywords and len(args) == 1
    needs_column = is_one_cell or name in ("labels", *DATE_FUNCTIONS)
    if (needs_column and args[0].op != "column") or (is_one_cell and "outer" in keywords):
        raise _make_usage_error(call)
    if name == "poly":
        call = _bind_polynomial_options(call, keywords)
    elif "ddof" in signature.keywords:
        call = _bind_ddof(call, keywords)
    elif "outer" in signature.keywords:
        call = _bind_fuzzy_options(call, keywords)
    for arg in call.args:
        check_numeric(arg, text)
    return call


def _build_lag(call: Node) -> Node:
    """Lag the columns inside the argument, since lag(f(x)) is f(lag(x)) for every function."""
    operand = call.args[0]
    steps_node = call.args[1] if len(call.args) == 2 else Node("number", value=1)
    steps = parse_integer(steps_node, f"The number of steps in {call.text}", 1, MAX_LAG)
    if operand.op not in ("C", "poly", *FUZZY_FUNCTIONS):
        check_numeric(operand, call.text)
    if operand.op in OPERATORS:  # or the operator would apply to terms
        operand = Node("I", (operand,), text=operand.text)
    return _shift_node(bind_constants(operand, is_in_call=True), steps)


def _shift_node(node: Node, steps: int) -> Node:
    text = f"lag({node.text}, {steps})"
    if node.op != "column":
        args = tuple(_shift_node(arg, steps) for arg in node.args)
        return replace(node, args=args, text=text) if args else node
    source, previous_steps = node.lag or (node.value, 0)
    lag = Lag(source, previous_steps + steps)
    return Node("column", value=f"lag({source}, {lag.steps})", text=text, lag=lag)


def bind_constants(node: Node, is_operand: bool = False, is_in_call: bool = False) -> Node:
    """Replace `pi` by the constant where it is an unquoted operand of arithmetic."""
    is_pi = node.text in ("np.pi", "numpy.pi") or (node.text == "pi" and is_operand)
    if node.op == "column" and is_pi:
        return Node("number", value=np.pi, text=node.text)
    is_arithmetic = is_in_call and node.op in OPERATORS
    is_in_call = is_in_call or node.op in _SIGNATURES
    args = tuple(bind_constants(arg, is_arithmetic, is_in_call) for arg in node.args)
    return replace(node, args=args)


def has_ambiguous_pi(node: Node) -> bool:
    """Return whether `pi` is the constant, so that a column of that name would be ambiguous."""
    return (node.op == "number" and node.text == "pi") or any(map(has_ambiguous_pi, node.args))


def _get_signature(name: str) -> _Signature:
    if name in _SIGNATURES:
        return _SIGNATURES[name]
    advice = (text for names, text in _FUNCTION_ADVICE.items() if name.lower() in names.split())
    hint = None if name.upper() in _SIGNATURES else next(advice, None)
    raise InputError(
        f"A formula has no function {name[:50]!r}. {hint or suggest_name(name[:50], _SIGNATURES)} "
        "If this is a column name, put all of it in back quotes, as in `depth (cm)`.",
        "unknown_function",
    )


def _make_usage_error(call: Node) -> InputError:
    return InputError(f"{call.text} is not valid. Write {_SIGNATURES[call.op].usage}.")


def _build_quoted_column(call: Node) -> Node:
    (name_node,) = call.args
    if name_node.op != "string" or not name_node.value:
        raise _make_usage_error(call)
    return Node("column", value=name_node.value, text=call.text)


def _bind_polynomial_options(call: Node, keywords: dict[str, Node]) -> Node:
    raw_text = keywords["raw"].text.lower() if "raw" in keywords else "false"
    has_positional_degree = len(call.args) == 2
    if raw_text not in ("true", "false") or (has_positional_degree and "degree" in keywords):
        raise _make_usage_error(call)
    if has_positional_degree:
        degree_node = call.args[1]
    else:
        degree_node = keywords.get("degree", Node("number", value=1))
    degree = parse_integer(degree_node, f"The degree in {call.text}", 1, MAX_DEGREE)
    options = PolynomialOptions(degree, raw=raw_text == "true")
    return Node(call.op, call.args[:1], options, call.text)


def _bind_ddof(call: Node, keywords: dict[str, Node]) -> Node:
    default_ddof = 1 if call.op == "scale" else 0
    ddof_node = keywords.get("ddof", Node("number", value=default_ddof))
    ddof = parse_integer(ddof_node, f"ddof in {call.text}", 0, 1)
    return Node(call.op, call.args, ddof, call.text)


def _bind_fuzzy_options(call: Node, keywords: dict[str, Node]) -> Node:
    outer_args = _unpack_tuple(keywords["outer"]) if "outer" in keywords else ()
    if len(outer_args) > 2 or (len(outer_args) == 1 and call.op == "bounds"):
        raise _make_usage_error(call)
    reference_nodes = _unpack_tuple(keywords.get("reference", Node("string", value="linear")))
    names = [node.value if node.op == "string" else node.text for node in reference_nodes]
    reference = check_reference_pair(names if len(names) > 1 else names[0])
    options = FuzzyOptions(len(call.args), reference)
    return Node(call.op, call.args + outer_args, options, call.text)


def _unpack_tuple(node: Node) -> tuple[Node, ...]:
    return node.args if node.op == "tuple" else (node,)


def parse_integer(node: Node, description: str, min_value: int, max_value: int) -> int:
    """Return the value of an integer literal from `min_value` to `max_value` inclusive."""
    if node.op != "number" or node.value not in range(min_value, max_value + 1):
        raise InputError(f"{description} must be an integer from {min_value} to {max_value}.")
    return int(node.value)


def check_numeric(node: Node, context: str) -> None:
    """Raise unless `node` evaluates to one crisp number per row.

    The arguments of a call are not visited, because `build_call` has validated them.
    """
    if node.op in OPERATORS:
        for arg in node.args:
            check_numeric(arg, context)
    elif node.op not in ("column", "number", *ELEMENTWISE_FUNCTIONS, *SCALING_FUNCTIONS):
        hint = " A column name goes in back quotes." if node.op == "string" else ""
        raise InputError(f"{node.text} cannot be used in {context}, which needs numbers.{hint}")


def find_column_names(roots: Iterable[Node]) -> tuple[str, ...]:
    """Return the distinct columns, lagged or not, that `roots` read, in order of appearance."""
    names = (node.value for root in roots for node in root.walk() if node.op == "column")
    return tuple(dict.fromkeys(names))


def find_source_columns(roots: Iterable[Node]) -> tuple[str, ...]:
    """As `find_column_names`, with each lagged column replaced by the column that it lags."""
    nodes = (node for root in roots for node in root.walk() if node.op == "column")
    return tuple(dict.fromkeys(node.lag.source if node.lag else node.value for node in nodes))


def find_cell_columns(roots: Iterable[Node]) -> tuple[str, ...]:
    """Return the columns of one-cell fuzzy numbers that `roots` read."""
    return find_column_names(node for node in roots if node.is_one_cell)


def find_transforms(roots: Iterable[Node]) -> list[Node]:
    """Return the distinct nodes under `roots` that learn constants from the data."""
    transforms = (node for root in roots for node in root.walk() if node.transform_degree)
    return list(dict.fromkeys(transforms))


def deduplicate_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return `names` with the suffix _2, _3, ... on each duplicate."""
    unique_names: dict[str, None] = {}
    for name in names:
        candidate = name
        suffix = 1
        while candidate in unique_names:
            suffix += 1
            candidate = f"{name}_{suffix}"
        unique_names[candidate] = None
    return tuple(unique_names)
