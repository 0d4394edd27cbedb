"""Predictions of one linear model, or of a weighted mixture of them."""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzyfit.fuzzy.array import FuzzyArray
from fuzzyfit.fuzzy.coded_matrix import get_stored_index
from fuzzyfit.fuzzy.design_matrix import DesignMatrix
from fuzzyfit.solvers.kernels.threads import map_parallel
from fuzzyfit.solvers.kernels.tiles import apply_coded_matrix
from fuzzyfit.solvers.linear.design import make_reference_error
from fuzzyfit.solvers.sources import make_row_slices

_CHUNK_ROWS = 2048


def predict_linear(
    coefficients: FuzzyArray, inputs: DesignMatrix, spread_model: str = "fuzzy"
) -> FuzzyArray:
    """Predict each row. If there is one more coefficient than inputs, the first is the intercept.

    "free" needs crisp inputs, and projects the predictions onto valid numbers. With "fuzzy", a
    negative input swaps a coefficient's spreads, and the product with a fuzzy input is approximated
    to first order: the input adds its own widths, multiplied by the coefficient's centre.
    """
    features, matrix = _build_prediction_matrix(coefficients, inputs, spread_model)
    x = inputs.matrix
    parts = np.empty((len(matrix), len(x)))

    def predict_block(row_slice: slice) -> None:
        apply_coded_matrix(x[row_slice], features, matrix, parts, row_slice.start)
        if spread_model == "free":
            coefficients.kind.project(parts[:, row_slice])

    map_parallel(predict_block, make_row_slices(len(x)))
    predictions = FuzzyArray(parts, coefficients.kind)
    for column, fuzzy_input in inputs.fuzzy.items():
        widths = fuzzy_input - fuzzy_input.center
        predictions += widths * _get_center_slope(coefficients, inputs, column)
    return predictions


def predict_blended(
    models: Sequence[FuzzyArray],
    inputs: DesignMatrix,
    compute_weights: Callable[[slice], np.ndarray],
    spread_model: str = "fuzzy",
) -> FuzzyArray:
    """Average the predictions of `models`, each of which is an array of coefficients.

    `compute_weights(row_slice)` returns the mixing weights, of shape (n_models, n_rows). With
    "free", it is the average that is projected onto valid numbers.
    """
    kind = models[0].kind
    x = inputs.matrix
    features, matrices = zip(
        *(_build_prediction_matrix(model, inputs, spread_model) for model in models)
    )
    matrix = np.concatenate(matrices)
    signed_slopes = _split_slopes_by_sign(models, inputs)
    parts = np.empty((len(kind.parts), len(x)))
    mean_slopes = np.empty((len(signed_slopes), len(x)))

    def predict_block(row_slice: slice) -> None:
        for start in range(row_slice.start, row_slice.stop, _CHUNK_ROWS):
            chunk = slice(start, min(start + _CHUNK_ROWS, row_slice.stop))
            weights = compute_weights(chunk)
            stacked_parts = np.empty((len(matrix), chunk.stop - start))
            apply_coded_matrix(x[chunk], features[0], matrix, stacked_parts, 0)
            model_parts = stacked_parts.reshape(len(models), len(parts), -1)
            parts[:, chunk] = np.einsum("cpr,cr->pr", model_parts, weights)
            mean_slopes[:, chunk] = signed_slopes @ weights
            if spread_model == "free":
                kind.project(parts[:, chunk])

    map_parallel(predict_block, make_row_slices(len(x)))
    predictions = FuzzyArray(parts, kind)
    for index, fuzzy_input in enumerate(inputs.fuzzy.values()):
        positive_slope, negative_slope = mean_slopes[2 * index : 2 * index + 2]
        widths = fuzzy_input - fuzzy_input.center
        predictions += widths * positive_slope + widths * negative_slope
    return predictions


def _get_center_slope(coefficients: FuzzyArray, inputs: DesignMatrix, column: int) -> float:
    # The index is from the end, because the intercept is optional.
    return coefficients.center[column - inputs.shape[1]]


def _split_slopes_by_sign(models: Sequence[FuzzyArray], inputs: DesignMatrix) -> np.ndarray:
    """Return each fuzzy input's positive, then negative, slopes: (2 * n_fuzzy_inputs, n_models)."""
    slopes = np.array(
        [[_get_center_slope(model, inputs, column) for model in models] for column in inputs.fuzzy]
    )
    return np.stack([slopes.clip(min=0), slopes.clip(max=0)], axis=1).reshape(-1, len(models))


def _build_prediction_matrix(
    coefficients: FuzzyArray, inputs: DesignMatrix, spread_model: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of the inputs' centres, and the matrix of `apply_coded_matrix`."""
    kind = coefficients.kind
    is_split_by_sign = spread_model == "fuzzy" and not kind.is_crisp
    columns = inputs.matrix.uncoded_columns
    if is_split_by_sign and kind.reference[0] != kind.reference[1]:
        has_negative = (inputs.matrix.uncoded < 0).any(axis=0)
        if has_negative.any():
            name = inputs.names[columns[has_negative.argmax()]]
            raise make_reference_error(kind, name, is_fuzzy=False)
    parts = coefficients.parts
    first_slope = parts.shape[1] - inputs.shape[1]
    intercept = parts[:, :1] if first_slope > 0 else np.zeros((len(parts), 1))
    slopes = parts[:, first_slope + columns]
    level_effects = parts[:, first_slope + inputs.coded.start : first_slope + inputs.coded.stop]
    sources = [get_stored_index(inputs.coded, column) for column in columns.tolist()]
    features = [(0, 1.0, 0.0, 0.0)]
    if not is_split_by_sign:
        features += [(source, 1.0, -np.inf, 0.0) for source in sources]
        return np.array(features), np.hstack([intercept, slopes, level_effects])
    for sign in (1.0, -1.0):  # the positive parts of the inputs, then their negative parts
        features += [(source, sign, 0.0, 0.0) for source in sources]
    negated_slopes = slopes[kind.mirror]
    negated_slopes[0] *= -1
    return np.array(features), np.hstack([intercept, slopes, negated_slopes, level_effects])
