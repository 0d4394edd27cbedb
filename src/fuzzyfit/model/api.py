"""Fit, load and compare, from a formula and a table."""

from typing import Any

from fuzzyfit.estimators.registry import DEFAULT_METHOD
from fuzzyfit.io.atomic import PathLike
from fuzzyfit.model.model import Model
from fuzzyfit.model.provenance import format_python_call
from fuzzyfit.model.request import Request
lazy from fuzzyfit.analysis.comparison import ComparisonResult
lazy from fuzzyfit.model.comparison import run_comparison
lazy from fuzzyfit.model.model_file import read_model


def fit(
    formula: str,
    data: Any,
    method: Any = DEFAULT_METHOD,
    *,
    groups: Any = None,
    time: Any = None,
    limits: Any = None,
    missing: str | None = None,
    weights: Any = None,
    exclude: Any = None,
    scale: Any = None,
    random_state: Any = 0,
    **settings: Any,
) -> Model:
    """Fit a formula to a table.

    Parameters
    ----------
    formula : str
        Such as "spreads(cec, error) ~ sand + om".
    data : DataFrame or path
        A Dask DataFrame, a directory or a glob pattern is fitted on Dask.
    method : str or estimator, default="clusterwise"
        One of `list_methods()`, a `FuzzyRegressor`, or any scikit-learn regressor. An estimator
        is cloned, never changed.
    groups : str or array-like of shape (n_samples,), optional
        A column's name, or labels. Rows of one group, such as a site, are not independent, so
        everything that resamples keeps them together.
    time : str or array-like of shape (n_samples,), optional
        A column's name, or dates or numbers. Validation then predicts the future from the past.
        With neither `groups` nor `time`, replicates, copies and time series are detected.
    limits : (low, high), optional
        Bounds for predictions and their intervals. None is an open end.
    missing : {"drop", "impute"}, optional
        What to do with a row that lacks an input. By default it is dropped, and listed in the
        summary; only the ensemble keeps it.
    weights : str or array-like of shape (n_samples,), optional
        A column's name, or the weights. A weight counts as that many copies of its row.
    exclude : list, optional
        The labels of rows to omit, as the output names them.
    scale : dict, DataFrame or path, optional
        The fuzzy number for each word of `labels(...)`.
    random_state : int, default=0
        The seed of the fit, and of the model's validation and bootstrap.
    **settings
        `name` and `unit` label the response in output. `id` is the column that names the rows.
        `sheet`, `encoding`, `decimal`, `separator`, `header`, `date_order` and `total_row`
        override what the reader detects. Any other keyword is a parameter of the estimator, such
        as `n_clusters=3`.

    Returns
    -------
    Model

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> soil = ff.datasets.load_soil()
    >>> model = ff.fit("spreads(cec, cec_inner) ~ sand + om", soil, method="least-squares")
    >>> model.predict(soil.head(1)).center.round(1)
    array([16.4])
    """
    keywords = dict(groups=groups, time=time, limits=limits, missing=missing, weights=weights)
    keywords |= dict(exclude=exclude, scale=scale, **settings)
    request = Request.from_keywords(**keywords, random_state=random_state)
    shown = {"method": method, **keywords, "random_state": request.seed}
    command = format_python_call("fit", formula, data, shown)
    return Model.from_plan(request.plan_fit(formula, method), data, command)


def load(path: PathLike) -> Model:
    """Load a model that `Model.save` wrote. Loading never runs code from the file.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Model
        It has no rows, so its methods that need them take `data=`.
    """
    return Model.from_saved(read_model(path))


def compare(
    formula: Any,
    data: Any,
    methods: Any = None,
    *,
    metric: Any = None,
    cv: Any = None,
    groups: Any = None,
    time: Any = None,
    limits: Any = None,
    missing: str | None = None,
    weights: Any = None,
    exclude: Any = None,
    scale: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    **settings: Any,
) -> ComparisonResult:
    """Rank methods and formulas by their error on held-out rows, with the same folds for all.

    Parameters
    ----------
    formula : str, list or dict
        One formula, or several with the same response, or a dict of labels to those. Only the
        rows that all of them can use are compared.
    data, groups, time, limits, missing, weights, exclude, scale, random_state
        As in `fit`.
    methods : list, dict or "all", optional
        Names or estimators, or a dict of labels to either. By default, the main methods.
    metric : str or list of str, default="distance"
        Measures from `fuzzyfit.metrics`, such as "kim-bishu". The first one ranks.
    cv, n_jobs
        As in `Model.cross_validate`.
    **settings
        The reader's options, as in `fit`. Any other goes to each named method that has it.

    Returns
    -------
    ComparisonResult

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> soil = ff.datasets.load_soil()
    >>> result = ff.compare("spreads(cec, cec_inner) ~ sand + om", soil, ["diamond", "tanaka"])
    >>> result.best
    'diamond'
    """
    keywords = dict(groups=groups, time=time, limits=limits, missing=missing, weights=weights)
    keywords |= dict(exclude=exclude, scale=scale, **settings)
    request = Request.from_keywords(**keywords, random_state=random_state)
    shown = dict(methods=methods, metric=metric, cv=cv, **keywords, random_state=request.seed)
    command = format_python_call("compare", formula, data, shown)
    return run_comparison(
        request, formula, data, methods, command, metric=metric, cv=cv, n_jobs=n_jobs
    )
