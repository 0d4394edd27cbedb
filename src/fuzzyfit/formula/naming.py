"""The display name and the unit of a response, derived from the names of its columns."""

import re
from collections.abc import Mapping, Sequence

from fuzzyfit.formula.expressions import ELEMENTWISE_FUNCTIONS, FUZZY_FUNCTIONS, Node

_UNIT_PATTERN = re.compile(r"(?P<name>.*?\S)\s*[(\[](?P<unit>.{1,30})[)\]]")
_WORD_PATTERN = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_ROLE_PATTERN = re.compile(
    r"(min|max|minimum|maximum|lo|hi|low|high|lower|upper|inf|sup|lb|ub|left|right|mode|mid|median"
    r"|cent(er|re)|core|outer|inner|spread)\d?",
    re.IGNORECASE,
)


def split_unit(header: str) -> tuple[str, str]:
    """Split "CEC (cmol/kg)" into its name and its unit, which is "" if there is none."""
    match = _UNIT_PATTERN.fullmatch(header.strip()[:200])
    if match is None or _ROLE_PATTERN.fullmatch(match["unit"]) or match["unit"].isdigit():
        return header, ""
    return match["name"], match["unit"]


def derive_response_name(response: Node) -> str:
    """Return the common stem of the response's columns, or else its short name."""
    nodes = _get_value_nodes(response)
    function_name = nodes[0].op
    if function_name in ELEMENTWISE_FUNCTIONS and all(node.op == function_name for node in nodes):
        stem = _find_stem([node.args[0] for node in nodes])
        return f"{function_name}({stem})" if stem else response.short_name
    return _find_stem(nodes) or response.short_name


def derive_response_unit(response: Node, headers: Mapping[str, str]) -> str:
    """Return the unit that the response's headers share. `headers` has those matched inexactly."""
    nodes = _get_value_nodes(response)
    if not all(map(_is_table_column, nodes)):
        return ""
    units = {split_unit(headers.get(node.value, node.value))[1] for node in nodes} - {""}
    return units.pop() if len(units) == 1 else ""


def _is_table_column(node: Node) -> bool:
    return node.op == "column" and node.lag is None


def _get_value_nodes(response: Node) -> Sequence[Node]:
    """Return the arguments that are values of the response, as opposed to widths."""
    if response.op not in FUZZY_FUNCTIONS:
        return [response]
    return response.args if response.op == "bounds" else response.args[:1]


def _find_stem(nodes: Sequence[Node]) -> str:
    if not all(map(_is_table_column, nodes)):
        return ""
    names = list(dict.fromkeys(split_unit(node.value)[0] for node in nodes))
    if len(names) == 1:
        return names[0]
    shortest_name = min(names, key=len)
    word_lists = [list(filter(None, _WORD_PATTERN.split(name))) for name in names]
    common_words = [
        word
        for word in word_lists[0]
        if all(word in words for words in word_lists) and not _ROLE_PATTERN.fullmatch(word)
    ]
    if not common_words:  # as in tmin and tmax
        stems = {re.sub(r"(?i)^(min|max|low|high)|(min|max|low|high)$", "", name) for name in names}
        return stems.pop() if len(stems) == 1 else ""
    contiguous = re.search(r"[\W_]*".join(map(re.escape, common_words)), shortest_name)
    return contiguous[0] if contiguous else " ".join(common_words)
