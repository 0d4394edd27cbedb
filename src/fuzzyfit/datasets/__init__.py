"""Example tables. NOTICE.md, beside them, gives their sources and licences."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

lazy import pandas as pd


def load_soil() -> pd.DataFrame:
    """Load a reconstruction of 24 soil samples from the Silakhor plain.

    Returns
    -------
    pandas.DataFrame of shape (24, 5)
        Indexed by `sample`, 1 to 24. The columns are `sand` (%), `om` (organic matter, %), `cec`
        (cation exchange capacity) and its symmetric spreads `cec_inner` and `cec_outer`.

    Notes
    -----
    The samples are those of Mohammadi and Taheri (2004), Iranian Journal of Fuzzy Systems 1, 45-61.
    This is not a copy of their table, which could not be obtained. The three measured columns were
    recalled by a language model, and the spreads are 5% and 10% of `cec` to two decimals, so a few
    inner spreads may be off by 0.01. It reproduces the published cluster-wise fit of these samples,
    but use it as an example, not as a source of measurements.

    Examples
    --------
    >>> from fuzzyfit.datasets import load_soil
    >>> soil = load_soil()
    >>> soil.shape
    (24, 5)
    >>> list(soil.columns)
    ['sand', 'om', 'cec', 'cec_inner', 'cec_outer']
    """
    soil = _read_csv("soil.csv")
    return soil.set_axis(pd.RangeIndex(1, len(soil) + 1, name="sample"))


def load_topsoil() -> pd.DataFrame:
    """Load 653 topsoil horizons from the United States soil survey (SSURGO).

    Returns
    -------
    pandas.DataFrame of shape (653, 27)
        A name that ends in `_l`, `_r` or `_h` is a low, representative or high value. `cec7` is the
        cation exchange capacity (cmol/kg). `sandtotal`, `silttotal`, `claytotal` and `om` (organic
        matter) are percentages, and `ph1to1h2o_r` is the pH. `compname` is the soil series, which
        repeats, and `taxorder` is its order. Some values are missing.

    Notes
    -----
    From the Soil Survey Staff, USDA Natural Resources Conservation Service. Public domain.
    """
    return _read_csv("ssurgo_cec_topsoil.csv")


def load_snow() -> pd.DataFrame:
    """Load the design snow loads of 415 stations in and near Utah.

    Returns
    -------
    pandas.DataFrame of shape (415, 8)
        `minDL`, `pointDL` and `maxDL` are the low, point and high design load (kPa). The inputs are
        `ELEVATION` (m), `LATITUDE` and `LONGITUDE`.

    Notes
    -----
    From Bean et al., R package intkrige. MIT licence.
    """
    return _read_csv("utah_snow_load.csv")


def load_weather() -> pd.DataFrame:
    """Load one year of daily temperatures at ten stations in the United States.

    Returns
    -------
    pandas.DataFrame of shape (3650, 14)
        `station`, `date`, and the `actual_`, `average_` and `record_` temperatures (°F) and
        precipitation (inches).

    Notes
    -----
    From FiveThirtyEight, and Weather Underground. CC BY 4.0.
    """
    return _read_csv("us_weather_538.csv", parse_dates=["date"])


def _read_csv(file_name: str, **options: Any) -> pd.DataFrame:
    with files(__name__).joinpath(file_name).open("rb") as file:
        return pd.read_csv(file, **options)


@dataclass(frozen=True)
class Example:
    """A table with a model to start from. `options` are keywords of `fit`."""

    load: Callable[[], pd.DataFrame]
    title: str
    formula: str
    credit: str
    options: dict[str, Any] = field(default_factory=dict)


EXAMPLES = {
    "snow": Example(
        load_snow,
        "Design snow loads in Utah",
        "bounds(minDL, pointDL, maxDL) ~ ELEVATION + LATITUDE + LONGITUDE",
        "Bean et al., R package intkrige (MIT licence)",
        {"limits": (0, None), "name": "snow load", "unit": "kPa", "id": "STATION"},
    ),
    "topsoil": Example(
        load_topsoil,
        "Cation exchange capacity of topsoils",
        "bounds(cec7_l, cec7_r, cec7_h) ~ claytotal_r + om_r + sandtotal_r + ph1to1h2o_r",
        "Soil Survey Staff, USDA NRCS (public domain)",
        {"groups": "compname", "limits": (0, None), "name": "CEC", "unit": "cmol/kg"},
    ),
    "weather": Example(
        load_weather,
        "Daily temperatures in ten cities",
        "bounds(actual_min_temp, actual_mean_temp, actual_max_temp)"
        " ~ bounds(average_min_temp, average_max_temp) + actual_precipitation",
        "FiveThirtyEight, from Weather Underground (CC BY 4.0)",
        {"time": "date", "name": "temperature", "unit": "°F"},
    ),
    "soil": Example(
        load_soil,
        "24 soil samples from the Silakhor plain",
        "spreads(cec, cec_inner, outer=cec_outer) ~ sand + om",
        "a reconstruction of the samples of Mohammadi and Taheri (2004)",
    ),
}
