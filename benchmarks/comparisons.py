"""The paper's comparisons on orange_juice, m5 and the demo's shop: one table, and plots in the folder --out.

Every variant is a single network that trains for a fixed number of steps, on one core.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl
import suite as suites
import torch
import variants
from matplotlib.figure import Figure

from mqrnn import demo
from mqrnn.display import render
from mqrnn.encoding import Encoding
from mqrnn.extraction import load_dataset
from mqrnn.forks import Forks
from mqrnn.inference import predict_ladders
from mqrnn.network import Network
from mqrnn.plan import choose_plan
from mqrnn.prior import Prior
from mqrnn.quantiles import read_quantiles
from mqrnn.shards import slot
from mqrnn.stages import Stage
from mqrnn.windows import fork_targets

STEPS = {"orange_juice": 200, "m5": 600, "demo": 600}
OURS = "mqrnn (wavenet)"
VARIANTS = {  # the network, the batches, and the encoder
    OURS: (Network, Forks, "wavenet"),
    "cutting, equal steps": (Network, variants.Cutting, "wavenet"),
    "cutting, equal time": (Network, variants.Cutting, "wavenet"),
    "Gaussian likelihood": (variants.Gaussian, variants.Likelihood, "wavenet"),
    "recurrent decoder": (variants.Recurrent, variants.EveryHorizon, "wavenet"),
    "no local MLP": (variants.GlobalOnly, Forks, "wavenet"),
    **{name: (Network, Forks, name) for name in ("lag", "lstm", "gru", "narx")},
}
DECILES = torch.tensor(suites.DECILES, dtype=torch.float64)


def prepare(suite, name):
    """The data, its origins, and for each row whether it lies at a moving event."""
    with tempfile.TemporaryDirectory() as folder:
        project = demo.write_project(Path(folder)) if name == "demo" else suites.project(suite, name, {})
        data = load_dataset(project)
    origins = ["2025-03-30", "2025-04-13", "2025-05-11"] if name == "demo" else project.backtest.origins
    if name == "demo":  # the week before Easter
        event = pl.col("step").is_between(data.grid.step("2025-04-13"), data.grid.step("2025-04-21"))
    elif name == "m5":  # a named event, and the days beside it
        named = pl.col(slot("event")) != pl.col(slot("event")).mode().first()
        event = named | named.shift(1) | named.shift(-1)
    else:
        event = pl.col(slot("feat")) > 0
    events = data.shards[0].rows.select(event.fill_null(False)).to_series()
    return data, project.forecast.horizon, list(map(data.origin, origins)), torch.tensor(events.to_numpy())


def compare(suite, name, seed):
    data, horizon, origins, events = prepare(suite, name)
    encoding = Encoding.learn(data, origins[0])
    training, _ = encoding.training_panel(data, origins[0])
    panel = encoding.panel(data.shards[0], range(data.first, data.last + horizon + 1))
    inputs = encoding.inputs(data.columns, training)
    prior, every = Prior.learn(training, inputs.static_codes), torch.arange(len(panel.first))
    series, at = every.repeat(len(origins)), (torch.tensor(origins) - data.first).repeat_interleave(len(every))
    rows, seconds = [], None
    for variant, (network, forks, encoder) in VARIANTS.items():
        torch.manual_seed(seed)
        plan = choose_plan(training, inputs, data.grid.seconds, horizon, 0, encoder)
        actual = fork_targets(panel, plan, series, at[:, None], torch.arange(horizon))[:, 0]
        marked = events[panel.locate(series, at[:, None] + 1 + torch.arange(horizon))[0]] & ~actual.isnan()
        score = partial(scores, panel=panel, prior=prior, cells=(series, at), actual=actual, marked=marked)
        stage, curve, spent = Stage(network(plan, 1), forks(training, plan, prior), None, lambda *_: None), [], 0.0
        steps = STEPS[name]
        if variant == "cutting, equal time":
            steps = round(steps * seconds / rows[-1]["seconds"])
        start = time.process_time()
        for step in stage.train(steps, None, cooling=True):
            if (variant == OURS or "cutting" in variant) and step % (steps // 8) == 0:
                spent += time.process_time() - start
                curve.append({"seconds": spent, "loss": score(stage.optimizer.average)["loss"]})
                start = time.process_time()
        spent += time.process_time() - start
        seconds = seconds or spent
        rows.append(
            {"data": name, "variant": variant, "seconds": spent, "curve": curve} | score(stage.optimizer.average)
        )
    return rows


def scores(network, panel, prior, cells, actual, marked):
    quantiles = read_quantiles(torch.cat(list(predict_ladders(network, panel, prior, *cells))), suites.DECILES)
    seen = ~actual.isnan()
    # A count stands for the interval of ±½ around it. Of rounded quantiles, ties would hide all but gross errors.
    above = (quantiles - actual[..., None])[seen]
    gaps = ((above + 0.5).clamp(0, 1) if network.plan.integer else above > 0).double().mean(0) - DECILES
    quantiles = (quantiles.round() if network.plan.integer else quantiles).clamp(min=0)
    errors = actual[..., None] - quantiles
    losses = 2 * torch.maximum(DECILES * errors, (DECILES - 1) * errors).mean(-1)
    return {
        "loss": float(losses.nansum() / actual.nansum()),
        "event_loss": float(losses[marked].sum() / actual[marked].sum()),
        "calibration_gap": float(gaps.abs().mean()),
        "sharpness": float((quantiles[..., -1] - quantiles[..., 0])[seen].mean()),
        "by_horizon": (losses.nansum(0) / actual.nansum(0)).tolist(),
        "gaps": gaps.tolist(),
    }


def plot(runs, file):
    figure = Figure((13, 12), layout="constrained")
    for column, name in zip(figure.subplots(4, 3).T, STEPS, strict=True):
        mine = {variant: runs.filter(data=name, variant=variant) for variant in VARIANTS}
        ours = torch.tensor(mine[OURS]["by_horizon"].to_list()).mean(0)
        for number, (variant, rows) in enumerate(mine.items()):
            style = {"color": f"C{number}", "label": variant, "linewidth": 2.5 if variant == OURS else 1.2}
            by_horizon, gaps = (torch.tensor(rows[key].to_list()).mean(0) for key in ("by_horizon", "gaps"))
            column[0].plot(range(1, len(ours) + 1), by_horizon / ours, **style)
            column[1].plot(DECILES, gaps, **style)
            column[2].bar(number, rows["sharpness"].mean(), color=f"C{number}")
            curves = torch.tensor([[list(point.values()) for point in curve[:8]] for curve in rows["curve"].to_list()])
            if curves.numel():
                column[3].plot(*curves.mean(0).T, **style)
        column[0].set(title=name, xlabel="Horizon", ylabel="Loss, as a ratio to mqrnn's")
        column[1].set(xlabel="Quantile", ylabel="Share below it, less its level")
        column[2].set(xticks=[], ylabel="Mean p90 − p10")
        column[3].set(xlabel="Seconds of training", ylabel="Loss: forking against cutting")
    figure.legend(*column[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(file, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--out", type=Path, default=Path())
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["POLARS_MAX_THREADS"] = "1"
    jobs = [(name, seed) for name in STEPS for seed in range(arguments.seeds)]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(compare, arguments.suite), *zip(*jobs, strict=True))
        runs = pl.DataFrame([row for rows in results for row in rows])
    measures = pl.col("loss", "event_loss", "calibration_gap", "sharpness", "seconds").mean().round_sig_figs(4)
    print(render(runs.group_by("data", "variant", maintain_order=True).agg(measures)))
    plot(runs, arguments.out / "comparisons.png")
