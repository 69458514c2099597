"""Multi-horizon quantile forecasts: `fit` a table, then `forecast`, `save` and `load`."""

from importlib import import_module
from typing import TYPE_CHECKING

from mqrnn.errors import ForecastError, InputError, ServiceError

if TYPE_CHECKING:
    from mqrnn.forecaster import Forecaster, fit, load

__all__ = ["ForecastError", "Forecaster", "InputError", "ServiceError", "fit", "load"]


def __getattr__(name: str) -> object:
    # Light commands never load torch, and the network loads where Polars is absent.
    if name in __all__:
        return getattr(import_module("mqrnn.forecaster"), name)
    raise AttributeError(f"module 'mqrnn' has no attribute {name!r}")
