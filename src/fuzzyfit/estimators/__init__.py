"""The estimator contract, thin scikit-learn classes over the solvers, and the method registry."""

lazy from fuzzyfit.estimators.absolute import LeastAbsoluteRegressor
lazy from fuzzyfit.estimators.anfis import ANFISRegressor
lazy from fuzzyfit.estimators.clusterwise import ClusterwiseRegressor
lazy from fuzzyfit.estimators.ensemble import EnsembleRegressor
lazy from fuzzyfit.estimators.interval_baselines import IntervalBaselineRegressor
lazy from fuzzyfit.estimators.least_squares import LeastSquaresRegressor
lazy from fuzzyfit.estimators.linked import LinkedSpreadRegressor
lazy from fuzzyfit.estimators.penalized import PenalizedRegressor
lazy from fuzzyfit.estimators.possibilistic import PossibilisticRegressor
lazy from fuzzyfit.estimators.robust import RobustRegressor

__all__ = [
    "ANFISRegressor",
    "ClusterwiseRegressor",
    "EnsembleRegressor",
    "IntervalBaselineRegressor",
    "LeastAbsoluteRegressor",
    "LeastSquaresRegressor",
    "LinkedSpreadRegressor",
    "PenalizedRegressor",
    "PossibilisticRegressor",
    "RobustRegressor",
]
