"""FuzzyArray, the type of all fuzzy numbers in the library."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
lazy import pandas as pd

from fuzzyfit.errors import InputError
from fuzzyfit.fuzzy.construction import as_float_array, convert_bounds, convert_spreads
from fuzzyfit.fuzzy.kind import CRISP, Kind
from fuzzyfit.fuzzy.reference import REFERENCES
lazy from fuzzyfit.fuzzy.plotting import plot_membership_functions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_REPR_ROWS = 8


class FuzzyArray:
    """An immutable array of fuzzy numbers of one kind: crisp, interval, triangular or trapezoidal.

    Build one with `from_spreads` or `from_bounds`. A missing value is NaN in every part.

    Indexing follows NumPy, except that a single number is an array of length 1. Fuzzy numbers can
    be added and subtracted, and multiplied or divided by real numbers. `==` returns one bool for
    the whole array. `np.asarray` gives the centres, so NumPy functions and scikit-learn's metrics
    apply to those, except that `np.mean` calls `mean`. `parts` and `to_frame` give the widths too.

    Parameters
    ----------
    parts : ndarray of shape (n_parts, n_rows) or (n_parts, n_rows, n_columns)
        The parts that `kind.parts` names. They are neither validated nor copied.
    kind : Kind
        The kind of the numbers, such as the `kind` of another array.
    index : pandas.Index of length n_rows, optional
        The row labels. See `with_index`.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> y = ff.FuzzyArray.from_spreads([10, 20], [1, 2])
    >>> y
    FuzzyArray([(10; 1, 1), (20; 2, 2)], 2 rows; triangular)
    >>> 2 * y[0] + 1
    FuzzyArray([(21; 2, 2)], 1 rows; triangular)
    >>> y == ff.FuzzyArray.from_bounds([9, 18], [10, 20], [11, 22])
    True
    """

    __slots__ = ("_index", "_kind", "_parts")
    __array_ufunc__ = None  # NumPy then defers `ndarray * FuzzyArray` to __rmul__
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, parts: np.ndarray, kind: Kind, index: pd.Index | None = None) -> None:
        self._parts = parts.view()
        self._parts.flags.writeable = False
        self._kind = kind
        self._index = index

    @classmethod
    def from_spreads(
        cls,
        center: Any,
        left: Any,
        right: Any = None,
        *,
        outer: Any = None,
        reference: str | tuple[str, str] = "linear",
    ) -> FuzzyArray:
        """Build triangular numbers from centres and spreads.

        The arrays have one shape, (n_rows,) or (n_rows, n_columns). A scalar is broadcast.

        Parameters
        ----------
        center : array-like or float
            The values with membership 1.
        left : array-like or float
            The left spreads, which are non-negative widths.
        right : array-like or float, optional
            The right spreads. By default the numbers are symmetric.
        outer : array-like, float or tuple of (left, right), optional
            The spreads of a second layer, at least as wide as the first. Only a tuple is read as
            a pair: a list is one array.
        reference : str or tuple of (str, str), default "linear"
            The reference function of both sides, or a (left, right) pair: "linear", "parabolic",
            "gaussian" or "exponential".

        Returns
        -------
        FuzzyArray
            A number with NaN in any argument is missing.

        Raises
        ------
        InputError
            If the shapes differ, a value is infinite or not numeric, a spread is negative, or an
            inner spread exceeds the outer spread.

        Examples
        --------
        >>> FuzzyArray.from_spreads([10, 20], 1, [2, 3], outer=4)
        FuzzyArray([(10; 1, 2; 4, 4), (20; 1, 3; 4, 4)], 2 rows; triangular, two layers)
        """
        parts, kind = convert_spreads(center, left, right, outer, reference)
        return cls(parts, kind)

    @classmethod
    def from_bounds(
        cls, *points: Any, outer: Any = None, reference: str | tuple[str, str] = "linear"
    ) -> FuzzyArray:
        """Build intervals, triangular or trapezoidal numbers from their end points.

        The arrays have one shape, (n_rows,) or (n_rows, n_columns). A scalar is broadcast.

        Parameters
        ----------
        *points : array-like or float
            In ascending order: (low, high) for intervals, (low, mode, high) for triangular
            numbers, or (low, core low, core high, high) for trapezoidal numbers.
        outer : tuple of (low, high), optional
            The end points of a second layer, which contains the first.
        reference : str or tuple of (str, str), default "linear"
            As in `from_spreads`. It is ignored for intervals without `outer`.

        Returns
        -------
        FuzzyArray
            A number with NaN in any argument is missing.

        Raises
        ------
        InputError
            If the shapes differ, a value is infinite or not numeric, or the points of a number
            are not in ascending order.

        Examples
        --------
        >>> FuzzyArray.from_bounds([1, 4], [3, 8])
        FuzzyArray([(2 ± 1), (6 ± 2)], 2 rows; interval)
        >>> FuzzyArray.from_bounds([1, 4], [2, 6], [5, 7])
        FuzzyArray([(2; 1, 3), (6; 2, 1)], 2 rows; triangular)
        """
        parts, kind = convert_bounds(points, outer, reference)
        return cls(parts, kind)

    @classmethod
    def of(cls, numbers: Any) -> FuzzyArray:
        """Convert real numbers to a crisp FuzzyArray.

        Parameters
        ----------
        numbers : FuzzyArray, array-like or float
            The values to convert.

        Returns
        -------
        FuzzyArray
            `numbers` itself if it is already a FuzzyArray.

        Examples
        --------
        >>> FuzzyArray.of([1.5, 2])
        FuzzyArray([1.5, 2], 2 rows; crisp)
        """
        if isinstance(numbers, cls):
            return numbers
        centers = np.array(as_float_array(numbers, "The array"), ndmin=1)
        return cls(centers[np.newaxis], CRISP)

    @classmethod
    def concatenate(cls, arrays: Sequence[FuzzyArray]) -> FuzzyArray:
        """Join arrays along their rows.

        Parameters
        ----------
        arrays : sequence of FuzzyArray
            At least one array. Those with spreads must have the same reference functions.

        Returns
        -------
        FuzzyArray
            All the rows, in the simplest kind that can represent them.

        Examples
        --------
        >>> FuzzyArray.concatenate([FuzzyArray.of(1), FuzzyArray.from_spreads(5, 2)])
        FuzzyArray([(1; 0, 0), (5; 2, 2)], 2 rows; triangular)
        """
        kind = reduce(Kind.join, (array.kind for array in arrays))
        parts = np.concatenate([array.promote(kind).parts for array in arrays], axis=1)
        return cls(parts, kind)

    @property
    def kind(self) -> Kind:
        """The structure of the numbers, with `name`, `parts`, `core`, `layers` and `reference`.

        Examples
        --------
        >>> FuzzyArray.from_spreads(10, 1).kind.parts
        ('center', 'left', 'right')
        """
        return self._kind

    @property
    def parts(self) -> np.ndarray:
        """The read-only stored parts, of shape (n_parts, *shape), in the order of `kind.parts`.

        Examples
        --------
        >>> FuzzyArray.from_spreads([10, 20], 1, 2).parts.tolist()
        [[10.0, 20.0], [1.0, 1.0], [2.0, 2.0]]
        """
        return self._parts

    @property
    def shape(self) -> tuple[int, ...]:
        """(n_rows,) or (n_rows, n_columns).

        Examples
        --------
        >>> FuzzyArray.from_spreads([10, 20], 1).shape
        (2,)
        """
        return self._parts.shape[1:]

    @property
    def ndim(self) -> int:
        """The length of `shape`.

        Examples
        --------
        >>> FuzzyArray.from_spreads([[10, 20]], 1).ndim
        2
        """
        return self._parts.ndim - 1

    @property
    def index(self) -> pd.Index | None:
        """The row labels, or None. A prediction has the index of its table.

        Examples
        --------
        >>> FuzzyArray.of([1, 2]).with_index(["a", "b"])[1:].index.tolist()
        ['b']
        """
        return self._index

    def with_index(self, index: Any) -> FuzzyArray:
        """Attach row labels, which row selection keeps and `to_frame` uses.

        Indexing, arithmetic and `==` remain positional.

        Parameters
        ----------
        index : pandas.Index, array-like of length n_rows, or None
            The label of each row. None removes the labels.

        Returns
        -------
        FuzzyArray
            The same numbers, not copied.

        Examples
        --------
        >>> FuzzyArray.of([1, 2]).with_index(["a", "b"]).to_frame()
           center
        a     1.0
        b     2.0
        """
        if index is not None and not isinstance(index, pd.Index):
            index = pd.Index(index)
        if index is not None and len(index) != len(self):
            raise InputError(f"index has {len(index):,} labels for {len(self):,} rows.")
        return FuzzyArray(self._parts, self._kind, index)

    def part(self, name: str) -> np.ndarray:
        """Return one part of every number, whether or not the kind stores it.

        Parameters
        ----------
        name : {"center", "core", "left", "right", "outer_left", "outer_right"}
            The part to return.

        Returns
        -------
        ndarray of shape `shape`
            With one layer, the outer spreads equal the inner spreads. Any other part that is not
            stored is 0, or NaN for a missing value.

        Examples
        --------
        >>> FuzzyArray.from_spreads([10, 20], [1, 2]).part("outer_left")
        array([1., 2.])
        """
        index = self._kind.get_part_index(name)
        if index is None:
            return np.where(np.isnan(self._parts[0]), np.nan, 0.0)
        return self._parts[index]

    @property
    def center(self) -> np.ndarray:
        """The midpoint of the core, which is the set of values with membership 1.

        Examples
        --------
        >>> FuzzyArray.from_bounds(1, 2, 4, 7).center
        array([3.])
        """
        return self.part("center")

    @property
    def core(self) -> np.ndarray:
        """The half-width of the core: 0 for a triangular or crisp number.

        Examples
        --------
        >>> FuzzyArray.from_bounds(1, 2, 4, 7).core
        array([1.])
        """
        return self.part("core")

    @property
    def left(self) -> np.ndarray:
        """The inner left spread, measured from the lower bound of the core.

        Examples
        --------
        >>> FuzzyArray.from_bounds(1, 2, 4, 7).left
        array([1.])
        """
        return self.part("left")

    @property
    def right(self) -> np.ndarray:
        """The inner right spread, measured from the upper bound of the core.

        Examples
        --------
        >>> FuzzyArray.from_bounds(1, 2, 4, 7).right
        array([3.])
        """
        return self.part("right")

    @property
    def outer_left(self) -> np.ndarray:
        """The outer left spread. With one layer it equals `left`.

        Examples
        --------
        >>> FuzzyArray.from_spreads(10, 1, outer=(2, 3)).outer_left
        array([2.])
        """
        return self.part("outer_left")

    @property
    def outer_right(self) -> np.ndarray:
        """The outer right spread. With one layer it equals `right`.

        Examples
        --------
        >>> FuzzyArray.from_spreads(10, 1, outer=(2, 3)).outer_right
        array([3.])
        """
        return self.part("outer_right")

    def promote(self, kind: Kind) -> FuzzyArray:
        """Store the same numbers as a more general kind.

        Parameters
        ----------
        kind : Kind
            A kind that can represent these numbers, such as `self.kind.join(other.kind)`. This is
            not checked.

        Returns
        -------
        FuzzyArray
            The same shape, with the parts of `kind`.

        Examples
        --------
        >>> triangular = FuzzyArray.from_spreads(0, 1).kind
        >>> FuzzyArray.of([1, 2]).promote(triangular)
        FuzzyArray([(1; 0, 0), (2; 0, 0)], 2 rows; triangular)
        """
        if kind == self._kind:
            return self
        return FuzzyArray(np.stack([self.part(name) for name in kind.parts]), kind, self._index)

    def spreads(self, outer: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the spreads of one layer.

        Parameters
        ----------
        outer : bool, default False
            Whether to use the outer layer.

        Returns
        -------
        left, right : ndarray of shape `shape`
            The left and right spreads.

        Examples
        --------
        >>> FuzzyArray.from_spreads(10, 1, 2).spreads()
        (array([1.]), array([2.]))
        """
        return (self.outer_left, self.outer_right) if outer else (self.left, self.right)

    def cut(self, level: Any, *, outer: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the alpha-cut: the interval of values with a membership of at least `level`.

        Parameters
        ----------
        level : float or array-like
            From 0 to 1, broadcast against `shape`. Level 0 gives the support, which is infinite
            for a Gaussian or exponential side.
        outer : bool, default False
            Whether to use the outer layer.

        Returns
        -------
        low, high : ndarray of the broadcast shape
            The end points of the cut.

        Examples
        --------
        >>> FuzzyArray.from_spreads([10, 20], 2).cut(0.5)
        (array([ 9., 19.]), array([11., 21.]))
        """
        level = np.asarray(level, dtype=float)
        if not ((level >= 0) & (level <= 1)).all():
            raise InputError(f"level must be from 0 to 1, not {level}.")
        with np.errstate(divide="ignore", invalid="ignore"):
            left_offset, right_offset = (
                self.core + np.where(spread > 0, spread * REFERENCES[name].inverse(level), 0)
                for spread, name in zip(self.spreads(outer), self._kind.reference)
            )
        return self.center - left_offset, self.center + right_offset

    def membership(self, x: Any, *, outer: bool = False) -> np.ndarray:
        """Evaluate the membership function of each number.

        Parameters
        ----------
        x : float or array-like
            The values, broadcast against `shape`.
        outer : bool, default False
            Whether to use the outer layer.

        Returns
        -------
        ndarray of the broadcast shape
            Membership degrees from 0 to 1.

        Examples
        --------
        >>> FuzzyArray.from_spreads(10, 2).membership([9, 10, 13])
        array([0.5, 1. , 0. ])
        """
        offset = as_float_array(x, "x") - self.center
        core_distance = np.abs(offset) - self.core
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            left_membership, right_membership = (
                REFERENCES[name].function(core_distance / spread)
                for spread, name in zip(self.spreads(outer), self._kind.reference)
            )
        side_membership = np.where(offset < 0, left_membership, right_membership)
        return np.where(core_distance <= 0, 1.0, side_membership)

    def non_membership(self, x: Any) -> np.ndarray:
        """Evaluate the intuitionistic non-membership: 1 minus the outer layer's membership.

        Parameters
        ----------
        x : float or array-like
            The values, broadcast against `shape`.

        Returns
        -------
        ndarray of the broadcast shape
            Non-membership degrees from 0 to 1.

        Examples
        --------
        >>> FuzzyArray.from_spreads(10, 2, outer=4).non_membership([10, 13])
        array([0.  , 0.75])
        """
        return 1 - self.membership(x, outer=True)

    def mean(
        self, axis: int | None = None, dtype: Any = None, out: None = None, *, weights: Any = None
    ) -> FuzzyArray:
        """Return the Aumann mean, in which each part is the mean of that part.

        Parameters
        ----------
        axis : int, optional
            The axis of a 2-D array to average over. By default, all numbers are averaged.
        dtype, out : None
            Unused. `np.mean` passes them.
        weights : array-like, optional
            Non-negative weights, broadcast against `shape`.

        Returns
        -------
        FuzzyArray
            Of length 1, or 1-D with `axis`. Missing values are skipped, as in pandas.

        Examples
        --------
        >>> FuzzyArray.from_spreads([10, 20], [1, 2]).mean()
        FuzzyArray([(15; 1.5, 1.5)], 1 rows; triangular)
        """
        if dtype is not None or out is not None:
            raise InputError("The mean of a FuzzyArray takes neither dtype nor out.")
        weights = as_float_array(1 if weights is None else weights, "weights")
        _check_operand_shapes(self, FuzzyArray.of(weights))
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError("weights must be finite and non-negative.")
        weights = np.where(np.isnan(self.center), 0.0, weights)
        sums = [np.nansum(part * weights, axis=axis) for part in self._parts]
        with np.errstate(invalid="ignore"):
            parts = np.array(sums) / weights.sum(axis=axis)
        return FuzzyArray(parts.reshape(len(sums), -1), self._kind)

    def to_frame(self) -> pd.DataFrame:
        """Copy the stored parts to a DataFrame.

        Returns
        -------
        DataFrame of shape (n_rows, n_parts)
            One column for each of `kind.parts`. A 2-D array gives n_columns * n_parts columns,
            with a (column index, part) MultiIndex.

        Examples
        --------
        >>> FuzzyArray.from_spreads([10, 20], 1, 2).to_frame()
           center  left  right
        0    10.0   1.0    2.0
        1    20.0   1.0    2.0
        """
        if self.ndim == 2:
            frames = {index: self[:, index].to_frame() for index in range(self.shape[1])}
            return pd.concat(frames, axis=1)
        return pd.DataFrame(self._parts.T, self._index, list(self._kind.parts), copy=True)

    def plot(self, ax: Axes | None = None, labels: Sequence[str] | None = None) -> Axes:
        """Plot the membership functions of a 1-D array of up to 500 numbers.

        An outer layer is dashed, and missing values are skipped.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        labels : sequence of str of length n_rows, optional
            The name of each number.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> y = FuzzyArray.from_spreads([2, 5], 2)
        >>> ax = y.plot(Figure().subplots(), labels=["low", "high"])
        >>> ax.get_ylabel()
        'Membership'
        """
        return plot_membership_functions(self, ax, labels)

    def __len__(self) -> int:
        return self._parts.shape[1]

    def __iter__(self) -> Iterator[FuzzyArray]:
        return (self[row_index] for row_index in range(len(self)))

    def __getitem__(self, key: Any) -> FuzzyArray:
        """Index as in NumPy. A single number is returned as an array of length 1."""
        keys = key if isinstance(key, tuple) else (key,)
        parts = self._parts[(slice(None), *keys)]
        if parts.ndim == 1:
            parts = parts[:, np.newaxis]
        return FuzzyArray(parts, self._kind, self._select_index(keys, parts.shape[1:]))

    def _select_index(self, keys: tuple[Any, ...], shape: tuple[int, ...]) -> pd.Index | None:
        """Return the labels of the selection `keys`, or None unless each row is from one row."""
        if self._index is None:
            return None
        if len(keys) == 1 and isinstance(keys[0], slice):
            return self._index[keys[0]]
        row_indices = np.indices(self.shape, sparse=True)[0]
        selected = np.atleast_1d(np.broadcast_to(row_indices, self.shape)[keys])
        if len(shape) > 1:
            if selected.size == 0 or (selected != selected[:, :1]).any():
                return None
            selected = selected[:, 0]
        return self._index[selected]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._parts[0], dtype=dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return FuzzyArray, (self._parts, self._kind, self._index)

    def __eq__(self, other: object) -> bool:
        """Return whether all numbers are equal, regardless of the kind they are stored as."""
        if not isinstance(other, FuzzyArray):
            return NotImplemented
        try:
            kind = self._kind.join(other.kind)
        except InputError:
            return False
        return np.array_equal(self.promote(kind).parts, other.promote(kind).parts, equal_nan=True)

    def __add__(self, other: Any) -> FuzzyArray:
        other = FuzzyArray.of(other)
        kind = self._kind.join(other.kind)
        _check_operand_shapes(self, other)
        part_pairs = zip(self.promote(kind).parts, other.promote(kind).parts)
        parts = np.stack([first + second for first, second in part_pairs])
        return FuzzyArray(parts, kind, _find_result_index(parts, self, other))

    __radd__ = __add__

    def __mul__(self, factor: Any) -> FuzzyArray:
        """Multiply by real numbers. A negative factor swaps the left and right sides."""
        if isinstance(factor, FuzzyArray):
            return NotImplemented
        _check_operand_shapes(self, FuzzyArray.of(factor))
        factor = as_float_array(factor, "The factor")
        negative_mask = factor < 0
        kind = self._kind
        if negative_mask.any() and kind.reference != kind.reference[::-1]:
            if not negative_mask.all():
                raise InputError(
                    "Factors of both signs need the same reference function on both sides."
                )
            kind = Kind(kind.core, kind.layers, kind.reference[::-1])
        parts = [self.center * factor]
        for index in range(1, len(kind.parts)):
            width = np.where(negative_mask, self._parts[kind.mirror[index]], self._parts[index])
            parts.append(width * np.abs(factor))
        product = np.stack(parts)
        return FuzzyArray(product, kind, _find_result_index(product, self))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> FuzzyArray:
        return self * (1 / as_float_array(divisor, "The divisor"))

    def __neg__(self) -> FuzzyArray:
        return self * -1

    def __sub__(self, other: Any) -> FuzzyArray:
        return self + -FuzzyArray.of(other)

    def __rsub__(self, other: Any) -> FuzzyArray:
        return -self + other

    def __repr__(self) -> str:
        if self.ndim == 2:
            return f"FuzzyArray({self.shape[0]} rows by {self.shape[1]} columns; {self._kind})"
        if len(self) <= _MAX_REPR_ROWS:
            items = _format_numbers(self)
        else:
            items = [*_format_numbers(self[:3]), "...", *_format_numbers(self[-2:])]
        return f"FuzzyArray([{', '.join(items)}], {len(self)} rows; {self._kind})"


def _find_result_index(parts: np.ndarray, *operands: FuzzyArray) -> pd.Index | None:
    """Return the index of the first operand that has one and was not broadcast to `parts`."""
    for operand in operands:
        if operand.index is not None and operand.shape == parts.shape[1:]:
            return operand.index
    return None


def _format_numbers(numbers: FuzzyArray) -> list[str]:
    return [_format_number(parts, numbers.kind) for parts in numbers.parts.T]


def _format_number(parts: np.ndarray, kind: Kind) -> str:
    texts = [f"{value + 0.0:.5g}" for value in parts]  # adding 0.0 turns -0.0 into 0.0
    return texts[0] if kind.is_crisp else kind.format_parts(texts)


def _check_operand_shapes(a: FuzzyArray, b: FuzzyArray) -> None:
    check_broadcastable(a, b)
    if len(a) > 1 and {a.shape, b.shape} == {(len(a),), (len(a), 1)}:
        raise InputError(
            f"The shapes {a.shape} and {b.shape} would combine every row with every other. Make "
            "both 1-D, as with ravel()."
        )


def check_broadcastable(a: FuzzyArray, b: FuzzyArray) -> None:
    """Raise InputError unless the shapes of `a` and `b` broadcast together."""
    try:
        np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise InputError(f"The arrays differ in shape: {a.shape} and {b.shape}.") from None


def broadcast_parts(numbers: FuzzyArray, shape: tuple[int, ...]) -> np.ndarray:
    """Broadcast `numbers` to `shape`, and return the parts with shape (n_parts, prod(shape))."""
    part_count = len(numbers.parts)
    leading_axes = (1,) * (len(shape) - numbers.ndim)
    aligned = numbers.parts.reshape(part_count, *leading_axes, *numbers.shape)
    return np.broadcast_to(aligned, (part_count, *shape)).reshape(part_count, -1)
