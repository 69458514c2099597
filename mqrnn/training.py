"""A scout finds on held-out origins how long to train. The ensemble then trains for that long on all the data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from time import monotonic

import torch
from torch import Tensor

from mqrnn.calibration import no_calibration
from mqrnn.errors import ForecastError
from mqrnn.forks import Forks
from mqrnn.holdout import Holdout
from mqrnn.network import Network
from mqrnn.optimizer import Optimizer
from mqrnn.panel import Panel
from mqrnn.plan import Plan, choose_work
from mqrnn.prior import Prior

MIN_MEMBERS, MAX_MEMBERS = 4, 12
FIRST_CHECK, CHECK_GROWTH = 40, 1.4
PATIENCE = 4  # checks without a new best
TOLERANCE = 1.01
STRETCH = 4  # times the scout's steps, where a budget cut it short
LOG_EVERY = 25

Curves = list[tuple[str, int, float]]


@dataclass(frozen=True)
class Effort:
    steps: int | None = None
    members: int | None = None
    seconds: float | None = None
    calibrate: bool = True
    seed: int = 0
    report: Callable[[str, int, int], None] = lambda *_: None  # the stage, its steps so far, and the steps expected


@dataclass(frozen=True)
class Trained:
    network: Network
    prior: Prior
    calibration: Tensor
    steps: int
    curves: Curves


@dataclass(frozen=True)
class Findings:
    steps: int
    calibration: Tensor
    work: int  # member-steps spent
    pace: float  # seconds that one took


def train_ensemble(panel: Panel, plan: Plan, effort: Effort) -> Trained:
    device, work, curves = panel.target.device, choose_work(panel), Curves()
    deadline = None if effort.seconds is None else monotonic() + effort.seconds
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(effort.seed)
        forks = Forks(panel, plan, Prior.learn(panel, plan.inputs.static_codes))
        found = _scout(Holdout(forks), plan, effort, work, deadline, curves)

        work, steps, fewest = work - found.work, found.steps, MIN_MEMBERS
        if deadline is not None and found.pace:
            work = int((deadline - monotonic()) / found.pace)
            if steps == found.work:  # the scout ran out of time while still learning, so length is what is short
                steps, fewest = STRETCH * max(steps, FIRST_CHECK), 2
        steps = effort.steps or steps
        members = effort.members or min(max(work // steps // 2 * 2, fewest), MAX_MEMBERS)
        optimizer = Optimizer(Network(plan, members).to(device))
        for loss in _train(optimizer, forks, steps, deadline, partial(effort.report, "Training")):
            if loss is not None:
                curves.append(("training_loss", optimizer.steps, loss))
    return Trained(optimizer.average, forks.prior, found.calibration, optimizer.steps, curves)


def _scout(holdout: Holdout, plan: Plan, effort: Effort, work: int, deadline: float | None, curves: Curves) -> Findings:
    """Train one member without the newest origins, until its loss on them has stopped falling."""
    unchanged = no_calibration(plan.horizon)
    if not holdout.usable or (effort.steps and not effort.calibrate):
        return Findings(FIRST_CHECK, unchanged, 0, 0.0)
    share, started = 1 / (1 + (effort.members or MIN_MEMBERS)), monotonic()
    deadline = None if deadline is None else started + share * (deadline - started)
    limit = effort.steps or (work // (1 + MIN_MEMBERS) if deadline is None else None)

    panel = holdout.training_panel()
    optimizer = Optimizer(Network(plan, 1).to(panel.target.device))
    checks: list[tuple[int, float, Tensor]] = []

    def check() -> None:
        ladders = holdout.predict(optimizer.average)
        checks.append((optimizer.steps, holdout.loss(ladders), ladders))
        curves.append(("held_out_loss", *checks[-1][:2]))

    due = effort.steps or FIRST_CHECK
    for _ in _train(
        optimizer, Forks(panel, plan, holdout.prior), limit, deadline, partial(effort.report, "Choosing the length")
    ):
        if optimizer.steps == due:
            check()
            due = int(due * CHECK_GROWTH)
            if len(checks) - 1 - _best([loss for _, loss, _ in checks]) >= PATIENCE:
                break
    if not checks or checks[-1][0] < optimizer.steps:
        check()
    steps, _, ladders = checks[_best([loss for _, loss, _ in checks])]
    calibration = holdout.calibration(ladders) if effort.calibrate else unchanged
    return Findings(steps, calibration, optimizer.steps, (monotonic() - started) / optimizer.steps)


def _best(losses: list[float]) -> int:
    """The last check about as good as the best: an ensemble averages away some of one member's overfitting."""
    return max(index for index, loss in enumerate(losses) if not loss > TOLERANCE * min(losses))


def _train(
    optimizer: Optimizer, forks: Forks, steps: int | None, deadline: float | None, report: Callable[[int, int], None]
) -> Iterator[float | None]:
    """Take steps until `steps` or the deadline. Yield after each, now and then the mean loss since the last one."""
    device, losses, started = forks.steps.device.type, [], monotonic()
    half = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    expected = steps or math.inf
    while optimizer.steps < expected:
        with torch.enable_grad(), torch.autocast(device, torch.bfloat16, enabled=half):
            loss = forks.loss(optimizer.network).sum()
        optimizer.step(loss)
        losses.append(loss.detach())
        if deadline is not None:
            affordable = int(optimizer.steps * (deadline - started) / (monotonic() - started))
            expected = min(steps or math.inf, max(affordable, optimizer.steps))
        report(optimizer.steps, int(expected))
        mean = None
        if optimizer.steps == expected or len(losses) == LOG_EVERY:  # reading a loss makes the GPU wait
            mean, losses = float(torch.stack(losses).mean()) / optimizer.network.members, []
            if not math.isfinite(mean):
                raise ForecastError(f"the training loss is {mean} at step {optimizer.steps}; nothing was published")
        yield mean
