"""A fit that is independent of the names of a category's levels.

Under absolute loss a level with an even number of rows has an interval of optima, and rounding
errors decide where the iteration stops. Ordering the levels by the data makes those errors equal.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzyfit.solvers.blocks import Block
from fuzzyfit.solvers.clusterwise.fit import ClusterFit, ClusterOptions, fit_clusters
from fuzzyfit.solvers.clusterwise.gating import Gate, SoftmaxGate
from fuzzyfit.solvers.clusterwise.problem import ClusterProblem
from fuzzyfit.solvers.linear.least_squares import prepare_design, solve_step
from fuzzyfit.solvers.sources import ArraySource, BlockSource


def fit_with_sorted_levels(
    problem: ClusterProblem, options: ClusterOptions, design_options: dict[str, Any]
) -> ClusterFit:
    """Call `fit_clusters` with the levels in the order of their first rows in the subsample."""
    order = _argsort_columns(problem)
    source = _permute_source(problem.source, order)
    origin = problem.design.origin[int(problem.design.intercept) :]
    design, statistics = prepare_design(source, about=origin, **design_options)
    assert problem.initial_subsample is not None
    sorted_problem = replace(
        problem,
        source=source,
        design=design,
        statistics_at_zero=statistics,
        initial_subsample=_permute_block(problem.initial_subsample, order),
    )
    fit = fit_clusters(sorted_problem, options)
    input_order = order[: problem.n_inputs]
    thetas = _restore_thetas(problem, fit.solution.thetas, input_order)
    gate = _restore_gate(fit.gate, input_order)
    return replace(fit, solution=replace(fit.solution, thetas=thetas), gate=gate)


def _argsort_columns(problem: ClusterProblem) -> np.ndarray:
    x = problem.subsample.matrix
    order = np.arange(x.shape[1])
    for category in problem.source.schema.levels:
        columns = np.array(category)
        if category[0] in x.coded:
            first_rows = np.zeros(x.n_levels, dtype=np.intp)
            levels, first_occurrences = np.unique(x.codes, return_index=True)
            first_rows[levels] = first_occurrences
        else:
            first_rows = (x.select_columns(columns) != 0).argmax(axis=0)
        order[columns] = columns[np.argsort(first_rows, kind="stable")]
    return order


def _permute_block(block: Block, order: np.ndarray) -> Block:
    return replace(block, stored=block.matrix.permute_columns(order).stored)


def _permute_source(source: BlockSource, order: np.ndarray) -> BlockSource:
    if isinstance(source, ArraySource):
        return ArraySource(_permute_block(source.block, order), source.schema)
    return _PermutedSource(source, order)


class _PermutedSource(BlockSource):
    def __init__(self, source: BlockSource, order: np.ndarray) -> None:
        super().__init__(source.schema)
        self._source = source
        self._order = order

    def map_reduce[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self._source.map_reduce(_apply_to_permuted, self._order, function, *arguments)


def _apply_to_permuted[Result](
    block: Block, order: np.ndarray, function: Callable[..., Result], *arguments: Any
) -> Result:
    return function(_permute_block(block, order), *arguments)


def _restore_thetas(problem: ClusterProblem, thetas: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the thetas of `problem` that give the same predictions as the permuted `thetas`."""
    design = problem.design
    term_order = np.append(0, order + 1) if design.intercept else order
    thetas = thetas[:, np.argsort(term_order[design.terms], kind="stable")]
    # With zero residuals, a step only moves each reference level's effect to the other terms.
    cross_products = problem.mean_products
    return np.array(
        [solve_step(theta, design.kernel_design, cross_products)[0] for theta in thetas]
    )


def _restore_gate(gate: Gate, order: np.ndarray) -> Gate:
    if not isinstance(gate, SoftmaxGate):
        return gate
    inverse = np.argsort(order)
    rbf = gate.rbf
    rbf = replace(
        rbf, mean=rbf.mean[inverse], scale=rbf.scale[inverse], centers=rbf.centers[:, inverse]
    )
    coef = gate.coef.copy()
    coef[:, 1 : 1 + len(order)] = gate.coef[:, 1 + inverse]
    return SoftmaxGate(rbf, coef)
