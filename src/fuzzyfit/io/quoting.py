"""Users' text for display: names as a formula spells them, and characters that do not print."""

import re
from collections.abc import Sequence

# Control characters other than tab and line feed, bidirectional overrides, and non-characters.
_UNPRINTABLE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_unprintable(text: str) -> str:
    """Spell out the characters that would act on a display. Tabs and line feeds remain."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def quote_name(name: str) -> str:
    """Return a column's name as a formula needs it."""
    if re.fullmatch(r"[^\W\d][\w.]*", name):
        return name
    return f'Q("{name}")' if "`" in name else f"`{name}`"


def format_term(function_name: str, columns: Sequence[str], outer: Sequence[str] = ()) -> str:
    arguments = list(map(quote_name, columns))
    if outer:
        names = ", ".join(map(quote_name, outer))
        arguments.append(f"outer=({names})" if len(outer) > 1 else f"outer={names}")
    return f"{function_name}({', '.join(arguments)})"
