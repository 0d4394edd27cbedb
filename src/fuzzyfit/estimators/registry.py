"""The method table, and the methods that users register.

A published method is a row: an estimator and its settings.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any
lazy from importlib.metadata import entry_points

from fuzzyfit import estimators
from fuzzyfit.errors import InputError, suggest_name
lazy from fuzzyfit.estimators.adapters import as_estimator
lazy from fuzzyfit.estimators.base import FuzzyRegressor

ENTRY_POINT_GROUP = "fuzzyfit.methods"
DEFAULT_METHOD = "clusterwise"
COMPARED_BY_DEFAULT = (
    "least-squares",
    "clusterwise",
    "robust",
    "least-absolute",
    "anfis",
    "ensemble",
)
ANY_RESPONSE = "any response"
FUZZY_INPUTS = "any response; fuzzy inputs"
INTERVALS = "an interval response; interval inputs"
CLUSTER_PAPER = (
    "Clustering regression based on interval-valued fuzzy outputs and interval-valued fuzzy "
    "parameters"
)
ROBUST_PAPER = "Kula, Dalkılıç and Apaydın"


@dataclass(frozen=True)
class Method:
    """`lacks` maps each property that the method lacks by its nature to the reason.

    The properties are "row order", "scale of X", "scale of y" and "weights as repeats".
    """

    name: str
    estimator: str
    settings: dict[str, Any]
    takes: str
    minimises: str
    use: str
    source: str
    lacks: dict[str, str] = field(default_factory=dict)


_BUILTIN_METHODS = [
    Method(
        "least-squares",
        "LeastSquaresRegressor",
        {},
        FUZZY_INPUTS,
        "squared distances",
        "One linear model; the first one to try.",
        f"the one-cluster case of “{CLUSTER_PAPER}”",
    ),
    Method(
        "ridge",
        "PenalizedRegressor",
        {"penalty": "ridge"},
        FUZZY_INPUTS,
        "squared distances plus squared coefficients",
        "Many inputs that each matter a little.",
        "after Hoerl and Kennard (1970)",
    ),
    Method(
        "lasso",
        "PenalizedRegressor",
        {"penalty": "lasso"},
        FUZZY_INPUTS,
        "squared distances plus the norm of each term",
        "Selecting terms among many.",
        "after Yuan and Lin (2006)",
    ),
    Method(
        "diamond",
        "LeastSquaresRegressor",
        {"distance": "diamond", "spread_model": "fuzzy"},
        FUZZY_INPUTS,
        "squared differences of the centre and the ends",
        "The field's usual baseline.",
        "Diamond (1988)",
    ),
    Method(
        "arefi-taheri",
        "LeastSquaresRegressor",
        {"distance": "weighted-cuts", "spread_model": "fuzzy"},
        FUZZY_INPUTS,
        "squared differences of the cuts, weighted by level",
        "Two layers in the inputs and the response.",
        "after Arefi and Taheri (2015)",
    ),
    Method(
        "yang-lin",
        "LeastSquaresRegressor",
        {"distance": "yang-ko", "spread_model": "fuzzy"},
        FUZZY_INPUTS,
        "squared Yang-Ko distances",
        "Fuzzy inputs with one layer.",
        "after Yang and Lin (2002)",
    ),
    Method(
        "poleshchuk-komarov",
        "LeastSquaresRegressor",
        {"distance": "weighted-interval", "equal_layers": True, "spread_model": "fuzzy"},
        FUZZY_INPUTS,
        "squared differences of weighted intervals",
        "One-layer coefficients for two-layer data.",
        "after Poleshchuk and Komarov (2012)",
    ),
    Method(
        "clusterwise",
        "ClusterwiseRegressor",
        {},
        FUZZY_INPUTS,
        "squared distances, weighted by memberships",
        "The default: several linear models if the data support them, else one.",
        f"improves on “{CLUSTER_PAPER}”",
    ),
    Method(
        "clusterwise-fuzzy",
        "ClusterwiseRegressor",
        {"spread_model": "fuzzy"},
        FUZZY_INPUTS,
        "the same, over fuzzy coefficients",
        "The paper's model, solved exactly.",
        f"“{CLUSTER_PAPER}”",
    ),
    Method(
        "clusterwise-published",
        "ClusterwiseRegressor",
        {
            "n_clusters": 3,
            "solver": "clip",
            "gate": "interpolate",
            "init": "random",
            "tol": 1e-4,
            "spread_model": "fuzzy",
        },
        FUZZY_INPUTS,
        "the same, roughly: negative spreads are clipped",
        "Replicating the paper.",
        f"“{CLUSTER_PAPER}”",
        {"scale of X": "its gate orders rows by the sum of the inputs"},
    ),
    Method(
        "clusterwise-absolute",
        "ClusterwiseRegressor",
        {"loss": "absolute"},
        FUZZY_INPUTS,
        "distances, weighted by memberships",
        "Several linear models with heavy-tailed noise.",
        "the extension that the paper leaves open",
    ),
    Method(
        "yang-ko",
        "ClusterwiseRegressor",
        {"distance": "yang-ko", "spread_model": "fuzzy"},
        FUZZY_INPUTS,
        "squared Yang-Ko distances, weighted by memberships",
        "Clusters with one layer. With fuzzy inputs it is Yang and Lin's cluster model.",
        "after Yang and Ko (1997)",
    ),
    Method(
        "yang-ko-two-stage",
        "ClusterwiseRegressor",
        {"distance": "yang-ko", "solver": "two-stage", "spread_model": "fuzzy"},
        FUZZY_INPUTS,
        "fuzzy c-means, then squared distances in each cluster",
        "Groups that lie apart as compact clouds.",
        "after Yang and Ko (1997)",
    ),
    Method(
        "yang-liu",
        "ClusterwiseRegressor",
        {"n_clusters": 1, "distance": "yang-ko", "noise": "auto", "spread_model": "fuzzy"},
        FUZZY_INPUTS,
        "squared distances, with a noise cluster",
        "Outlying responses; set n_clusters for several linear models.",
        "after Yang and Liu (2003)",
    ),
    Method(
        "robust",
        "RobustRegressor",
        {},
        FUZZY_INPUTS,
        "a bounded loss of the distances (MM)",
        "One linear model when some rows may be wrong.",
        f"improves on {ROBUST_PAPER}",
    ),
    Method(
        "kula-apaydin",
        "RobustRegressor",
        {"weighting": "kula-apaydin", "distance": "diamond", "spread_model": "fuzzy"},
        ANY_RESPONSE,
        "nothing: it reweights Diamond's fit",
        "Replicating the paper.",
        ROBUST_PAPER,
    ),
    Method(
        "anfis",
        "ANFISRegressor",
        {},
        FUZZY_INPUTS,
        "penalised distances over fuzzy rules",
        "Curved relations, told as rules.",
        f"improves on {ROBUST_PAPER}",
    ),
    Method(
        "anfis-step",
        "ANFISRegressor",
        {"training": "step"},
        FUZZY_INPUTS,
        "the mean squared error over a grid of rules",
        "Replicating the paper.",
        ROBUST_PAPER,
    ),
    Method(
        "ensemble",
        "EnsembleRegressor",
        {},
        FUZZY_INPUTS,
        "the held-out distance of a blend of five models",
        "The most accurate predictions, with no equation.",
        "stacking, after Wolpert (1992)",
    ),
    Method(
        "least-absolute",
        "LeastAbsoluteRegressor",
        {},
        FUZZY_INPUTS,
        "absolute differences of the centre and the spreads",
        "One linear model with heavy-tailed noise.",
        "improves on Zeng, Feng and Li (2017)",
    ),
    Method(
        "taheri-kelkinnama",
        "LeastAbsoluteRegressor",
        {"distance": "ivf", "spread_model": "fuzzy"},
        ANY_RESPONSE,
        "absolute differences of the centre and the mean ends",
        "The same, with centre and spreads fitted together.",
        "after Taheri and Kelkinnama (2012)",
    ),
    Method(
        "hosseinzadeh",
        "LeastAbsoluteRegressor",
        {"distance": "diamond", "spread_model": "fuzzy"},
        ANY_RESPONSE,
        "absolute differences of every vertex",
        "Two layers with heavy-tailed noise.",
        "after Hosseinzadeh, Hassanpour and Arefi (2015)",
    ),
    Method(
        "choi-buckley",
        "LeastAbsoluteRegressor",
        {"spreads": "median", "spread_model": "fuzzy"},
        ANY_RESPONSE,
        "absolute differences of the centres, then of the ends",
        "Crisp slopes and one fuzzy error term.",
        "after Choi and Buckley (2008)",
    ),
    Method(
        "boscovich",
        "LeastAbsoluteRegressor",
        {"spreads": "mean", "spread_model": "fuzzy"},
        ANY_RESPONSE,
        "absolute differences of the centres, through the means",
        "Crisp slopes and the mean spreads.",
        "after Škrabánek, Marek and Pozdílková (2021)",
    ),
    Method(
        "tanaka",
        "PossibilisticRegressor",
        {},
        ANY_RESPONSE,
        "total width, with every row inside",
        "A band that holds all the data.",
        "Tanaka, Hayashi and Watada (1989)",
    ),
    Method(
        "parvathi",
        "PossibilisticRegressor",
        {"two_layers": True},
        ANY_RESPONSE,
        "total width of two layers, with every row inside",
        "The same, with two layers.",
        "after Parvathi, Malathi, Akram and Atanassov (2013)",
    ),
    Method(
        "lee-tanaka",
        "PossibilisticRegressor",
        {"centers": "least-squares", "symmetric": False},
        "a crisp response",
        "squared residuals plus width, with every row inside",
        "A band round a least-squares centre.",
        "after Lee and Tanaka (1999)",
        {
            "scale of y": "it adds squared residuals to widths",
            "scale of X": "epsilon penalises spreads in the inputs' units",
        },
    ),
    Method(
        "hung-yang",
        "PossibilisticRegressor",
        {"drop_outliers": True},
        ANY_RESPONSE,
        "total width, without the rows that widen it most",
        "A band when a few rows are wrong.",
        "after Hung and Yang (2006)",
    ),
    Method(
        "coppi",
        "LinkedSpreadRegressor",
        {},
        FUZZY_INPUTS,
        "squared Yang-Ko distances, with spreads linear in the centre",
        "Spreads that follow the centre, up or down.",
        "after Coppi, D'Urso, Giordani and Santoro (2006)",
    ),
    Method(
        "ferraro",
        "LinkedSpreadRegressor",
        {"link": "log"},
        "positive spreads; fuzzy inputs",
        "squared differences of the centre and the log spreads",
        "Spreads that grow or shrink by factors.",
        "after Ferraro, Coppi, González-Rodríguez and Colubi (2010)",
    ),
    Method(
        "center",
        "IntervalBaselineRegressor",
        {"model": "center"},
        INTERVALS,
        "squared differences of the midpoints",
        "A baseline: the midpoints' equation, applied to each end.",
        "Billard and Diday (2000)",
    ),
    Method(
        "minmax",
        "IntervalBaselineRegressor",
        {"model": "minmax"},
        INTERVALS,
        "squared differences of each end, separately",
        "A baseline: lower ends on lower ends, upper on upper.",
        "Billard and Diday (2002)",
    ),
    Method(
        "crm",
        "IntervalBaselineRegressor",
        {"model": "crm"},
        INTERVALS,
        "squared differences of the midpoints and of the widths",
        "A baseline: midpoints on midpoints, widths on widths.",
        "Lima Neto and De Carvalho (2008)",
    ),
    Method(
        "ccrm",
        "IntervalBaselineRegressor",
        {"model": "ccrm"},
        INTERVALS,
        "the same, with no negative width coefficient",
        "The usual baseline for intervals.",
        "Lima Neto and De Carvalho (2010)",
    ),
]
METHODS = {method.name: method for method in _BUILTIN_METHODS}


_registered_factories: dict[str, Callable[[], Any]] = {}


def register_method(name: str, factory: Callable[[], Any]) -> None:
    """Give an estimator a name, for `fit`, `compare` and `load`.

    To make the command line see it too, declare an entry point in the group "fuzzyfit.methods".

    Parameters
    ----------
    name : str
        Letters, digits and hyphens. It must not be the name of a built-in method.
    factory : class or callable
        Called without arguments, it returns an unfitted estimator.

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> ff.register_method("three-clusters", lambda: ff.ClusterwiseRegressor(3))
    >>> ff.make_estimator("three-clusters").n_clusters
    3
    """
    key = _normalize_name(name)
    if not re.fullmatch(r"\w[\w-]*", key) or key == "all":
        raise InputError(f"{name!r} cannot name a method. Use letters, digits and hyphens.")
    if key in METHODS:
        raise InputError(f"{name!r} is a built-in method. Register yours under another name.")
    if not callable(factory):
        raise InputError("register_method takes the estimator's class, not an instance of it.")
    _registered_factories[key] = factory


def list_methods() -> list[str]:
    """List the names that `make_estimator` and `fit` take.

    Returns
    -------
    list of str
        The built-in methods, then the registered ones.
    """
    return list(dict.fromkeys([*METHODS, *_find_entry_points(), *_registered_factories]))


def check_method_name(name: str) -> str:
    """Return the name as `list_methods` spells it."""
    key = _normalize_name(name)
    if key not in METHODS and key not in list_methods():
        hint = suggest_name(name, list_methods())
        raise InputError(f"Unknown method {name!r}. {hint}", "unknown_method")
    return key


def make_estimator(name: str, /, **settings: Any) -> FuzzyRegressor:
    """Create the unfitted estimator of a named method.

    Parameters
    ----------
    name : str
        One of `list_methods()`.
    **settings
        Parameters of the estimator, which override the method's own.

    Returns
    -------
    FuzzyRegressor

    Examples
    --------
    >>> import fuzzyfit as ff
    >>> ff.make_estimator("tanaka", h=0.5)
    PossibilisticRegressor(h=0.5)
    """
    key = check_method_name(name)
    if method := METHODS.get(key):
        estimator = getattr(estimators, method.estimator)(**method.settings)
    else:
        estimator = as_estimator(_get_factory(key)())
    return apply_settings(estimator, settings, key)


def resolve_method(method: Any) -> tuple[str, FuzzyRegressor]:
    """Return the display name and an unfitted estimator, for a name or an estimator."""
    if isinstance(method, str):
        return check_method_name(method), make_estimator(method)
    estimator = as_estimator(method)
    return " ".join(repr(method).split()), estimator


def apply_settings(
    estimator: FuzzyRegressor, settings: dict[str, Any], method_name: str
) -> FuzzyRegressor:
    if not settings:  # get_params is slow beside a small fit
        return estimator
    known = estimator.get_params()
    for key in settings:
        if key not in known:
            hint = suggest_name(key, known) if known else ""
            raise InputError(f"{method_name} has no setting {key!r}. {hint}".rstrip())
    return estimator.set_params(**settings)


def check_saveable(estimator: FuzzyRegressor) -> str:
    """Return the class name that a model file holds, unless it would load as another class."""
    name = type(estimator).__name__
    if _is_builtin_class(name) and type(estimator) is not getattr(estimators, name):
        raise InputError(f"This estimator cannot be saved: {name} is the name of a built-in class.")
    return name


def restore_estimator(
    class_name: str, settings: dict[str, Any], state: dict[str, Any]
) -> FuzzyRegressor:
    """Rebuild a fitted estimator from a model file. A setting that it lacks keeps its default."""
    estimator_class = _find_estimator_class(class_name)
    if estimator_class is None:
        raise InputError(
            f"Unknown estimator {class_name[:60]!r} in the model file. Import the package that "
            "registers it.",
            "unknown_estimator",
        )
    try:
        estimator = estimator_class(**settings)
        estimator.restore_state(state)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        message = f"The model file is invalid for {class_name}: {str(error)[:200]}."
        raise InputError(message, "invalid_model_file") from error
    return estimator


def _is_builtin_class(class_name: str) -> bool:
    return any(method.estimator == class_name for method in METHODS.values())


def _find_estimator_class(class_name: str) -> type[FuzzyRegressor] | None:
    """Look up a built-in or registered class. The name never selects something to import."""
    if _is_builtin_class(class_name):
        return getattr(estimators, class_name)
    for name in dict.fromkeys([*_registered_factories, *_find_entry_points()]):
        try:
            estimator_class = type(make_estimator(name))
        except InputError:  # another package's broken plug-in must not block this file
            continue
        if estimator_class.__name__ == class_name:
            return estimator_class
    return None


def _normalize_name(name: str) -> str:
    return str(name).strip().lower().replace("_", "-")


@cache
def _find_entry_points() -> dict[str, Any]:
    return {_normalize_name(entry.name): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _get_factory(name: str) -> Callable[[], Any]:
    if name in _registered_factories:
        return _registered_factories[name]
    entry = _find_entry_points()[name]
    try:
        return entry.load()
    except Exception as error:
        raise InputError(f"Cannot load the method {name!r} from {entry.value}: {error}") from error
