"""How errors move together over the horizon and between series, as a Gaussian copula fitted to held-out errors."""

import polars as pl
import torch
from torch import Tensor
from torch.nn import functional

PRIOR_PAIRS = 200  # of cells. With fewer, an estimate leans on a broader one


def over_time(scores: Tensor) -> Tensor:
    """From normal scores [origins, n, K] to the correlation of a series' errors at each lag [K]."""
    sums, counts = _lagged(scores.nan_to_num(0)), _lagged((~scores.isnan()).float())
    if not counts[0] > 0:
        return 0.5 ** (torch.arange(scores.shape[-1]) > 0).double()
    correlation: Tensor = sums / counts.clamp(min=1) / (sums[0] / counts[0]).clamp(min=1e-9)
    # The longest lags have the fewest pairs, so they lean on the mean of the others.
    typical = (correlation[1:] * counts[1:]).sum() / counts[1:].sum().clamp(min=1)
    return torch.cat([correlation[:1], typical.lerp(correlation[1:], counts[1:] / (counts[1:] + PRIOR_PAIRS))])


def between_series(scores: Tensor, sample: pl.DataFrame, names: list[str]) -> Tensor:
    """The same for two series that agree on the columns `names` of `sample`."""
    observed, values = (~scores.isnan()).float(), scores.nan_to_num(0)
    variance = (values.square().sum() / observed.sum().clamp(min=1)).clamp(min=1e-9)
    estimate = torch.zeros(scores.shape[-1], dtype=torch.float64)
    for keys in [[], names] if names and sample.height else [[]]:
        groups = torch.zeros(scores.shape[1], dtype=torch.long)
        if keys:
            groups = torch.tensor(sample.select(pl.struct(keys).rank("dense") - 1).to_series().to_list())
        sums, counts = (
            _lagged(torch.zeros_like(each).index_add(1, groups, each)) - _lagged(each) for each in (values, observed)
        )
        estimate = estimate.lerp(sums / counts.clamp(min=1) / variance, counts.round() / (counts.round() + PRIOR_PAIRS))
    return estimate


def factor(correlation: Tensor) -> Tensor:
    """From correlations by lag [K] to loadings [K, rank] that give them, the strongest first."""
    lags = torch.arange(len(correlation))
    strengths, directions = torch.linalg.eigh(correlation[(lags[:, None] - lags).abs()])
    loadings: Tensor = (directions * strengths.clamp(min=0).sqrt()).flip(-1)
    return loadings.float()


def _lagged(values: Tensor) -> Tensor:
    """[..., K] to the sum, for each lag, of the products of two horizons that far apart."""
    horizon = values.shape[-1]
    if not values.numel():
        return torch.zeros(horizon, dtype=torch.float64)
    power = torch.fft.rfft(functional.pad(values.double(), (0, horizon))).abs().square().flatten(0, -2).sum(0)
    sums: Tensor = torch.fft.irfft(power)[:horizon]
    return sums
