"""Forking sequences, causality, and the training procedure. Every axis has a size of its own."""

import contextlib
import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from samples import PLAIN, QUICK, SHOP, table

import mqrnn
from mqrnn.calibration import calibrate, fit_calibration
from mqrnn.dataset import build_dataset
from mqrnn.fitting import train_model
from mqrnn.forks import Forks
from mqrnn.network import Network
from mqrnn.optimizer import Optimizer
from mqrnn.prediction import Job, predict
from mqrnn.quantiles import LEVELS, read_mean, read_quantiles
from mqrnn.seasons import natural_seasons
from mqrnn.validation import split_keywords
from mqrnn.windows import cut_windows, fork_origins, fork_targets

MEMBERS, FORKS, HORIZONS = 2, 6, torch.tensor([0, 2, 3, 4])
SERIES = torch.tensor([[0, 5, 11], [7, 7, 2]])
END = torch.tensor([[130, 30, 99], [12, 77, 120]])
GAUSSIAN = torch.special.ndtri(torch.tensor(LEVELS, dtype=torch.float64))


@pytest.fixture
def parts(each_model, shop):
    """A panel with gaps, and a network of random weights whose forks are three steps apart and have far seasons."""
    data = build_dataset(shop, each_model.columns)
    panel = each_model.encoding.panel(*data, range(data.first, data.last + 6))
    torch.manual_seed(0)
    panel = replace(panel, target=panel.target.where(torch.rand(len(panel.target)) > 0.2, torch.nan))
    plan = replace(each_model.plan, stride=3 if each_model.plan.reads_lags else 1, lags=17, context=70, seasons=[7, 28])
    network = Network(plan, MEMBERS).eval().requires_grad_(False)
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.1)
    return panel, network, each_model.trained.prior


def quantiles(panel, network, prior, end, forks):
    ladders, scale = network(cut_windows(panel, network.plan, prior, SERIES, end, forks), prior, HORIZONS)
    return scale.location[..., None] + scale.spread[..., None] * ladders


def test_forking_gives_the_outputs_of_a_plain_loop_over_cut_origins(parts):
    plan = parts[1].plan
    forked = quantiles(*parts, END, FORKS)
    assert forked.shape == (MEMBERS, 3, FORKS, len(HORIZONS), len(LEVELS))
    for fork, origin in enumerate(fork_origins(plan, END, FORKS).unbind(-1)):
        # A recurrent encoder remembers its window from the start, so its cut starts where the forked window did.
        cut = quantiles(*parts, origin, fork + 1 if plan.encoder != "wavenet" else 1)[:, :, -1]
        torch.testing.assert_close(forked[:, :, fork], cut, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("fork", range(FORKS - 1))
def test_no_fork_sees_the_targets_or_past_covariates_of_later_ones(parts, fork):
    panel, network, prior = parts
    end = torch.full_like(END, 100)
    later = torch.arange(len(panel.target)) % panel.length[0] > fork_origins(network.plan, end, FORKS)[0, 0, fork]
    changed = replace(
        panel,
        target=panel.target.masked_fill(later, 1e6),
        level=panel.level.masked_fill(later, 1e6),
        past=panel.past.masked_fill(later[:, None], 3.0),
        past_codes=panel.past_codes.masked_fill(later[:, None], 0),
    )
    before, after = (quantiles(each, network, prior, end, FORKS) for each in (panel, changed))
    assert torch.equal(before[:, :, : fork + 1], after[:, :, : fork + 1])
    assert not torch.equal(before[:, :, fork + 1], after[:, :, fork + 1])


def test_a_forks_targets_are_those_of_a_plain_lookup(parts):
    panel, plan = parts[0], parts[1].plan
    origins = fork_origins(plan, END + 12, FORKS)
    found = fork_targets(panel, plan, SERIES, origins, HORIZONS)
    for (member, window, fork, horizon), value in np.ndenumerate(found):
        series, step = SERIES[member, window], origins[member, window, fork] + 1 + HORIZONS[horizon]
        expected = panel.target[panel.offset[series] + step] if step < panel.length[series] else np.nan
        np.testing.assert_equal(value, float(expected))


def test_only_lag_and_wavenet_read_lags_in_the_encoder(parts):
    panel, network, prior = parts
    windows = cut_windows(panel, network.plan, prior, SERIES, END, FORKS)
    seen = []
    network.reader.register_forward_pre_hook(lambda _, arguments: seen.extend(arguments))
    network(windows, prior, HORIZONS)
    older = seen[1].clone()
    older[..., :-1] += 1
    unmoved = torch.equal(network.reader(*seen[:5]), network.reader(seen[0], older, *seen[2:5]))
    assert unmoved == (network.plan.encoder not in ("lag", "wavenet"))


def test_a_training_step_never_reads_a_value_back_from_the_device(parts, monkeypatch):
    # Tensors on the meta device have no values, so an operation that would make a GPU wait for the host raises.
    panel, network, prior = parts
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    forks, meta = Forks(panel, network.plan, prior), torch.device("meta")
    forks.panel, forks.prior, forks.device, forks.odds = panel.to(meta), prior.to(meta), meta, forks.odds.to(meta)
    vars(forks.panel)["census"] = replace(panel.census, latest=panel.census.latest.to(meta))
    vars(forks.sampler).update({name: each.to(meta) for name, each in vars(forks.sampler).items() if name != "rate"})
    forks.loss(network.to(meta).train().requires_grad_()).sum().backward()
    assert all(weights.grad.is_meta for weights in network.parameters())


def test_members_share_no_weights(parts):
    panel, network, prior = parts
    Forks(panel, network.plan, prior).loss(network.train().requires_grad_())[0].backward()
    for name, weights in network.named_parameters():
        if ".cells." in name:  # torch's recurrent layers, of which each member has its own
            assert weights.grad.any() == (".cells.0." in name), name
        else:
            first, second = weights.grad.chunk(MEMBERS)
            assert first.any(), name
            assert not second.any(), name


def test_mixed_precision_stays_near_full_precision(parts):
    full = quantiles(*parts, END, FORKS)
    with torch.autocast("cpu", torch.bfloat16):
        half = quantiles(*parts, END, FORKS)
    assert not torch.equal(half, full)
    torch.testing.assert_close(half, full, rtol=0.05, atol=1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_model_trained_on_a_gpu_forecasts_the_same_on_a_cpu(shop, tmp_path, monkeypatch):
    model = mqrnn.fit(shop, **SHOP, steps=50, device="cuda")
    model.save(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    np.testing.assert_allclose(mqrnn.load(tmp_path).forecast(shop)["p50"], model.forecast(shop)["p50"], rtol=1e-3)


def test_inference_decodes_only_the_origin_asked_for(each_model, shop):
    cells = []
    with each_model.trained.network.local_mlp.register_forward_hook(lambda _, __, out: cells.append(out[0, 0].numel())):
        each_model.forecast(shop)
    assert sum(cells) == 12 * SHOP["horizon"]


def test_the_network_trains_with_torch_and_numpy_alone():
    script = "import sys; sys.modules.update(dict.fromkeys(['polars', 'duckdb', 'pydantic', 'pandas', 'tqdm']))\n"
    subprocess.run([sys.executable, "-c", script + "import mqrnn.training, mqrnn.storage"], check=True)


def test_other_quantiles_and_the_mean_are_read_off_the_ladder():
    wanted = [0.001, 0.025, 0.5, 0.75, 0.999]
    expected = torch.special.ndtri(torch.tensor(wanted, dtype=torch.float64))
    torch.testing.assert_close(read_quantiles(5 + 2 * GAUSSIAN, wanted), 5 + 2 * expected)
    assert read_mean((0.5 * GAUSSIAN).exp()) == pytest.approx(np.exp(0.125), rel=0.01)


def test_calibration_widens_the_horizons_that_were_too_narrow_and_no_others():
    torch.manual_seed(0)
    target = torch.randn(4000, 9, dtype=torch.float64) * torch.tensor([1.0] * 6 + [1.6] * 3)
    ladder, steps = GAUSSIAN.expand(4000, 9, -1), torch.arange(4000)[:, None].expand(-1, 9)
    factors = fit_calibration(ladder, target, torch.ones_like(target), steps)
    assert factors[0] == pytest.approx(1, abs=0.05)
    assert factors[-1] > 1.3
    assert (calibrate(ladder, factors).diff() > 0).all()


@pytest.mark.parametrize(
    ("seconds", "seasons"),
    [(900, [96, 672]), (3600, [24, 168]), (86400, [7, 364]), (604800, [52]), (2629800, [12]), (31557600, [])],
)
def test_seasons_follow_from_the_frequency(seconds, seasons):
    assert natural_seasons(seconds) == seasons


@pytest.mark.parametrize("kept", [[], ["known"], ["past"], ["static"]], ids=str)
def test_any_kind_of_input_may_be_the_only_one(shop, kept):
    keys = {key: value for key, value in SHOP.items() if key in kept or key not in ("known", "past", "static")}
    model = mqrnn.fit(shop, **keys, **QUICK, seasons=[7, 28])
    assert model.forecast(shop)["p50"].is_between(1, 1000).all()


def test_each_choice_can_be_overridden(shop):
    wanted = {"context": 50, "lags": 9, "seasons": [5], "width": 12, "members": 3, "steps": 7, "nonnegative": False}
    chosen = mqrnn.fit(shop, **SHOP, **wanted, calibrate=False).choices()
    assert chosen == wanted | {"calibrated": False, "integer": False}


def test_the_final_model_learns_from_the_origins_that_were_held_out():
    # A promotion first runs in the last 15 days, which the first stage never trains on.
    random, day = np.random.default_rng(0), np.arange(205)
    promos = [(day >= 185) & (random.random(205) < 0.5) for _ in range(20)]
    frame = table({f"s{n}": (10 + 10 * promo) * random.lognormal(0, 0.1, 205) for n, promo in enumerate(promos)})
    frame = frame.with_columns(
        promo=pl.Series(np.concatenate(promos)), y=pl.when(pl.col("ts").rank("dense") <= 200).then("y")
    )
    forecast = mqrnn.fit(frame, **PLAIN, known="promo", steps=500, members=1, width=16).forecast(frame)
    medians = dict(forecast.join(frame, on=["id", "ts"]).group_by("promo").agg(pl.col("p50").mean()).rows())
    assert medians[True] > 1.6 * medians[False]


def test_the_members_that_see_the_time_of_year_win_the_votes_where_it_matters():
    # Sales double for one quarter of each year, and without earlier seasons only the calendar says when.
    random, week = np.random.default_rng(0), np.arange(520)
    frame = table(
        {f"s{n}": (10 + 10 * (week * 7 % 365.25 < 90)) * random.lognormal(0, 0.1, 520) for n in range(3)}, every="1w"
    )
    model = mqrnn.fit(frame, **PLAIN | {"horizon": 13}, seasons=[], lags=4, context=4, steps=200, members=2, width=16)
    assert model.trained.network.votes.tolist() == [1, 0]


def test_a_budget_bounds_the_steps_and_a_larger_one_buys_more(shop, monkeypatch):
    # A clock that ticks once a reading keeps the test from timing anything.
    ticks = itertools.count()
    monkeypatch.setattr("mqrnn.stages.monotonic", lambda: next(ticks))
    work = []
    for seconds in (60, 240):
        start = next(ticks)
        model = mqrnn.fit(shop, **SHOP, width=8, budget=f"{seconds}s")
        assert next(ticks) - start <= seconds + 2
        work.append(model.trained.steps * model.trained.network.members)
    assert work[1] > work[0]


def test_a_seed_fixes_the_model_and_leaves_the_callers_random_state(shop):
    state = torch.get_rng_state()
    first, again, other = (mqrnn.fit(shop, **SHOP, **QUICK, seed=seed).forecast(shop) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("length", [2, 3, 7, 20])
def test_a_very_short_history_still_gives_a_forecast(length):
    frame = table({"a": 50.5 + np.arange(length)}, every="1mo")
    forecast = mqrnn.fit(frame, **PLAIN, **QUICK).forecast(frame)
    assert forecast["p50"].is_between(35, 90).all()


def test_a_warm_refit_goes_on_from_the_weights_and_learns_the_newer_data():
    random, day = np.random.default_rng(0), np.arange(200)
    promos = [(day >= 150) & (random.random(200) < 0.5) | (day % 50 == 9) for _ in range(20)]
    frame = table(
        {f"s{n}": (10 + 10 * each * (day >= 150)) * random.lognormal(0, 0.1, 200) for n, each in enumerate(promos)}
    )
    columns, task, options = split_keywords(PLAIN | {"known": "promo", "steps": 500, "members": 1, "width": 16})
    data = build_dataset(frame.with_columns(promo=pl.Series(np.concatenate(promos))), columns)
    old = train_model(data, data.first + 149, task, options)
    new = train_model(data, data.last - 5, task, options, old)
    losses = [predict(Job(each, data, [data.last - 5], 7))["losses"].collect()["loss"].sum() for each in (old, new)]
    assert new.trained_through == data.last - 5
    assert losses[1] < 0.7 * losses[0]


@pytest.mark.parametrize("stop", [20, 50])
def test_interrupted_training_resumes_from_its_checkpoint_to_the_same_weights(shop, tmp_path, monkeypatch, stop):
    columns, task, options = split_keywords(SHOP | QUICK | {"steps": 60})
    data, steps, advance = build_dataset(shop, columns), itertools.count(1), Optimizer.advance
    whole = train_model(data, data.last, task, options)

    def interrupted(*arguments):
        if next(steps) == stop:
            raise KeyboardInterrupt
        advance(*arguments)

    monkeypatch.setattr("mqrnn.stages.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Optimizer, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train_model(data, data.last, task, options, None, tmp_path)
    resumed = train_model(data, data.last, task, options, None, tmp_path)
    assert next(steps) == 60 + 2
    torch.testing.assert_close(resumed.trained.network.state_dict(), whole.trained.network.state_dict())
