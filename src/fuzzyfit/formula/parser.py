"""The formula parser. The text is never evaluated as Python, so a formula cannot run code."""

import re
from math import isfinite
from typing import NamedTuple

from fuzzyfit.errors import InputError
from fuzzyfit.formula.expressions import Node, bind_constants, build_call

MAX_LENGTH = 20_000
MAX_DEPTH = 50
_QUOTING_HINT = "Put a name with spaces or symbols in back quotes, as in `clay (%)`."

# Non-ASCII characters are valid in a name, so that names in any script need no quotes.
_NAME_CHARACTER = r"[^\s\x00-\x2d/:-@\[-^`{-\x9f−]"
_TOKEN_PATTERN = re.compile(
    rf"""(?P<number>(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?(?!{_NAME_CHARACTER}))
    | (?P<name>(?![\d.]){_NAME_CHARACTER}+)
    | `(?P<column>[^`]+)`
    | (?P<string>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|[<>=!]=|\S)""",
    re.VERBOSE,
)
_OPERATOR_ALIASES = {"^": "**", "−": "-"}

_COMPARISON, _SUM, _PRODUCT, _INTERACTION, _POWER = range(5)
_PRECEDENCE = {
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), _COMPARISON),
    "+": _SUM,
    "-": _SUM,
    "*": _PRODUCT,
    "/": _PRODUCT,
    ":": _INTERACTION,
    "**": _POWER,
}


class _Token(NamedTuple):
    kind: str  # a group name of _TOKEN_PATTERN, the symbol itself, or "end"
    text: str
    start: int
    end: int


def parse_formula(text: object, pi_is_column: bool = False) -> tuple[Node, Node]:
    """Return the syntax trees of the left-hand and right-hand sides of `text`."""
    if not isinstance(text, str):
        raise InputError(f'A formula is a string, such as "y ~ x", not {type(text).__name__}.')
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    if surrogate := re.search("[\ud800-\udfff]", text):
        raise InputError(f"The formula has {surrogate[0]!r}, which is not valid Unicode text.")
    if "~" not in text:
        raise InputError('A formula needs a ~ between the response and the inputs, as in "y ~ x".')
    parser = _Parser(text)
    lhs = parser.parse_expression()
    parser.expect_token("~")
    rhs = parser.parse_expression()
    parser.expect_token("end")
    if pi_is_column:
        return lhs, rhs
    return bind_constants(lhs, is_in_call=True), bind_constants(rhs)


def _tokenize(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN_PATTERN.finditer(text):
        kind = str(match.lastgroup)
        token_text = match[kind]
        if kind == "symbol":
            kind = _OPERATOR_ALIASES.get(token_text, token_text)
        tokens.append(_Token(kind, token_text, match.start(), match.end()))
    tokens.append(_Token("end", "", len(text), len(text)))
    return tokens


class _Parser:
    """A precedence-climbing parser."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _tokenize(text)
        self.token_index = 0
        self.recursion_depth = 0

    @property
    def lookahead(self) -> _Token:
        return self.tokens[self.token_index]

    def consume_token(self) -> _Token:
        token = self.lookahead
        self.token_index += 1
        return token

    def accept_token(self, kind: str) -> bool:
        """Consume the next token if it is of this `kind`, and return whether it was."""
        if self.lookahead.kind != kind:
            return False
        self.consume_token()
        return True

    def expect_token(self, kind: str) -> None:
        if not self.accept_token(kind):
            expected = "an operator such as +" if kind == "end" else repr(kind)
            raise self.make_syntax_error(expected)

    def make_syntax_error(self, expected: str) -> InputError:
        token = self.lookahead
        preceding_text = self.text[max(token.start - 30, 0) : token.start].strip()
        location = f"after {preceding_text!r}" if preceding_text else "at its start"
        if token.kind == "end":
            return InputError(f"The formula is incomplete: it needs {expected} {location}.")
        return InputError(
            f"The formula needs {expected} {location}, but has {token.text[:30]!r} "
            f"(character {token.start + 1}). {_QUOTING_HINT}"
        )

    def get_source(self, first_token: _Token) -> str:
        """Return the text from `first_token` through the last consumed token."""
        last_token = self.tokens[self.token_index - 1]
        return self.text[first_token.start : last_token.end]

    def parse_expression(self, min_precedence: int = _COMPARISON) -> Node:
        """Parse the longest expression whose operators have at least `min_precedence`."""
        self.recursion_depth += 1
        _check_depth(self.recursion_depth)
        first_token = self.lookahead
        node = self.parse_operand()
        while _PRECEDENCE.get(self.lookahead.kind, -1) >= min_precedence:
            operator = self.lookahead.kind
            if _PRECEDENCE[operator] == _SUM:
                operator = "+"
                operands = (node, *self.parse_summands())
            else:
                operands = (node, self.parse_right_operand())
            node = Node(operator, operands, text=self.get_source(first_token))
            _check_depth(node.depth)
        self.recursion_depth -= 1
        return node

    def parse_summands(self) -> list[Node]:
        """Parse all remaining summands into one list, so that a long sum is not a deep tree."""
        summands = []
        while self.lookahead.kind in ("+", "-"):
            summands.append(self.parse_signed_expression(_PRODUCT))
        return summands

    def parse_right_operand(self) -> Node:
        """Parse a binary operator and its right operand. Only ** is right-associative."""
        precedence = _PRECEDENCE[self.consume_token().kind]
        operand = self.parse_expression(min(precedence + 1, _POWER))
        if precedence == _COMPARISON and _PRECEDENCE.get(self.lookahead.kind) == _COMPARISON:
            raise InputError("Write one comparison at a time, as in I((0 < x) * (x < 1)).")
        return operand

    def parse_signed_expression(self, min_precedence: int) -> Node:
        sign = self.consume_token()
        node = self.parse_expression(min_precedence)
        if sign.kind == "-":
            return Node("-", (node,), text=self.get_source(sign))
        return node

    def parse_operand(self) -> Node:
        token = self.lookahead
        if token.kind in ("+", "-"):
            return self.parse_signed_expression(_INTERACTION)
        if self.accept_token("number"):
            return _build_number(token)
        if self.accept_token("string"):
            return Node("string", value=token.text[1:-1], text=token.text)
        if self.accept_token("name") or self.accept_token("column"):
            if token.kind == "name" and self.accept_token("("):
                return self.parse_call(token)
            return Node("column", value=token.text, text=self.get_source(token))
        if self.accept_token("."):
            return Node(".", text=".")
        if self.accept_token("{"):
            expression = self.parse_expression()
            self.expect_token("}")
            return build_call("I", (expression,), {}, self.get_source(token))
        if self.accept_token("("):
            return self.parse_parenthesized(token)
        raise self.make_syntax_error("a column")

    def parse_parenthesized(self, opening_token: _Token) -> Node:
        items = [self.parse_expression()]
        while self.accept_token(","):
            items.append(self.parse_expression())
        self.expect_token(")")
        if len(items) == 1:
            return items[0]
        return Node("tuple", tuple(items), text=self.get_source(opening_token))

    def parse_call(self, name_token: _Token) -> Node:
        """Parse the arguments and the closing parenthesis of a function call."""
        args: list[Node] = []
        keywords: dict[str, Node] = {}
        while not self.accept_token(")"):
            if self.lookahead.kind == "name" and self.tokens[self.token_index + 1].kind == "=":
                keyword = self.consume_token().text
                if keyword in keywords:
                    raise InputError(f"The formula passes {keyword}= twice to one function.")
                self.expect_token("=")
                keywords[keyword] = self.parse_expression()
            elif keywords:
                raise self.make_syntax_error("')' or a keyword argument")
            else:
                args.append(self.parse_expression())
            if self.lookahead.kind != ")" and not self.accept_token(","):
                raise self.make_syntax_error("')'")
        return build_call(name_token.text, tuple(args), keywords, self.get_source(name_token))


def _build_number(token: _Token) -> Node:
    value = float(token.text)
    if not isfinite(value):
        raise InputError(f"The number {token.text[:30]} in the formula is too large.")
    return Node("number", value=value, text=token.text)


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"The formula is nested more than {MAX_DEPTH} deep, which is the limit.")
