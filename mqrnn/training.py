"""The ensemble trains without the newest origins until its loss on them stops falling, and then learns those too."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic

import torch
from torch import Tensor

from mqrnn import ranks
from mqrnn.calibration import no_calibration
from mqrnn.forks import NEWER_SHARE, Forks
from mqrnn.holdout import Holdout
from mqrnn.network import Network
from mqrnn.panel import Panel
from mqrnn.plan import Plan, choose_work
from mqrnn.prior import Prior
from mqrnn.stages import Stage

MEMBERS, MAX_MEMBERS = 4, 12
HURRIED_MEMBERS, HURRIED_SECONDS = 2, 40  # in a short time, steps buy more than members do
FIRST_CHECK, CHECK_GROWTH = 40, 1.35
PATIENCE = 3  # checks without a new best
TOLERANCE = 1.004
LAST_SHARE = 0.35  # of the steps, which see the held-out origins
REFIT_SHARE = 0.15  # of a model's steps, to learn newer data


@dataclass(frozen=True)
class Effort:
    steps: int | None = None
    members: int | None = None
    seconds: float | None = None
    calibrate: bool = True
    seed: int = 0
    report: Callable[[str, int, int], None] = lambda *_: None  # the stage, its steps so far, and the steps expected
    checkpoints: Path | None = None  # a folder for this training alone


@dataclass(frozen=True)
class Trained:
    network: Network
    prior: Prior
    calibration: Tensor
    sample: Tensor  # [n] series of the panel,
    scores: Tensor  # [origins, n, K] and their held-out errors
    steps: int
    curves: list[tuple[str, int, float]]  # name, training step, loss


def train_ensemble(panel: Panel, plan: Plan, effort: Effort) -> Trained:
    device, work = panel.target.device, choose_work(panel)
    hurried = effort.seconds is not None and effort.seconds < HURRIED_SECONDS and not effort.steps
    members = effort.members or (HURRIED_MEMBERS if hurried else MEMBERS)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(effort.seed)
        forks = Forks(panel, plan, Prior.learn(panel, plan.inputs.static_codes))
        holdout, network = Holdout(forks), Network(plan, members).to(device)
        nothing = torch.zeros(0, dtype=torch.long), torch.zeros(0, 0, plan.horizon)
        start = Trained(network, forks.prior, no_calibration(plan.horizon), *nothing, 0, [])
        if not holdout.usable:
            return _finish(start, forks, effort, effort.steps or FIRST_CHECK)

        limit = effort.steps or (work // MEMBERS if effort.seconds is None else None)
        search = _search(network, holdout, effort, limit and max(1, round(limit * (1 - LAST_SHARE))))
        notes, best, searched = search.notes, search.best, monotonic()
        steps = notes.checks[_best(notes.checks)][0]
        torch.manual_seed(effort.seed + 1)
        share = holdout.sighted_share(best)
        best.favour(share)
        calibration = holdout.calibration(holdout.predict(best)) if effort.calibrate else start.calibration
        curves = [("training_loss", *point) for point in notes.losses if point[0] <= steps]
        curves += [("held_out_loss", *point) for point in notes.checks]
        found = Trained(best, forks.prior, calibration, *holdout.scores(best, calibration), steps, curves)

        work -= members * steps
        if effort.seconds is not None:
            effort = replace(effort, seconds=ranks.agree(effort.seconds - notes.seconds - (monotonic() - searched)))
            work = ranks.agree(int(0.9 * (effort.seconds or 0) / notes.seconds * members * notes.steps))
        total = effort.steps or round(steps / (1 - LAST_SHARE))
        # Where training is short, the work that is left pays for a larger ensemble that sees all the data throughout.
        larger = min(work // total // 2 * 2, MAX_MEMBERS)
        if larger > members and not (effort.members or effort.steps):
            curves = [point for point in curves if point[0] == "held_out_loss"]
            again = replace(found, network=Network(plan, larger).to(device), steps=0, curves=curves)
            again.network.favour(share)
            return _finish(again, forks, effort, total)
        return _finish(found, Forks(panel, plan, forks.prior, holdout.cut), effort, max(1, total - steps))


def refit(trained: Trained, panel: Panel, newer_than: int, effort: Effort) -> Trained:
    """Go on from a model's weights, with a panel that runs past the step that it was trained through."""
    with torch.random.fork_rng([panel.target.device] if panel.target.is_cuda else []):
        # A day or two of new data would be learnt by heart if it had the full share.
        newer = 1 - float(panel.until(newer_than).census.count.sum() / panel.census.count.sum())
        forks = Forks(panel, trained.network.plan, trained.prior, newer_than, min(NEWER_SHARE, 3 * newer))
        more = _finish(
            trained, forks, replace(effort, seed=effort.seed + newer_than), max(1, round(REFIT_SHARE * trained.steps))
        )
    return replace(trained, network=more.network)


def _search(network: Network, holdout: Holdout, effort: Effort, limit: int | None) -> Stage:
    forks = Forks(holdout.training_panel, network.plan, holdout.prior)
    stage = _stage("Choosing the length", network, forks, effort)
    checks, seconds = stage.notes.checks, None if effort.seconds is None else effort.seconds * (1 - LAST_SHARE)
    for step in stage.train(limit, seconds):
        due = int(checks[-1][0] * CHECK_GROWTH) if checks else FIRST_CHECK
        if stage.notes.done or (step == due and not effort.steps):
            checks.append((step, ranks.agree(holdout.loss(holdout.predict(stage.optimizer.average)))))
            if _best(checks) == len(checks) - 1:
                stage.best.load_state_dict(stage.optimizer.average.state_dict())
            stage.notes.done |= len(checks) - 1 - _best(checks) >= PATIENCE
    return stage


def _best(checks: list[tuple[int, float]]) -> int:
    """The last check about as good as the best: the final model has more data, so it can learn for longer."""
    least = min(loss for _, loss in checks)
    return max(index for index, (_, loss) in enumerate(checks) if not loss > TOLERANCE * least)


def _finish(start: Trained, forks: Forks, effort: Effort, steps: int) -> Trained:
    stage = _stage("Training", copy.deepcopy(start.network).train().requires_grad_(), forks, effort)
    for _ in stage.train(steps, effort.seconds, cooling=True):
        pass
    curves = start.curves + [("training_loss", start.steps + step, loss) for step, loss in stage.notes.losses]
    return replace(start, network=stage.optimizer.average, steps=start.steps + stage.notes.steps, curves=curves)


def _stage(name: str, network: Network, forks: Forks, effort: Effort) -> Stage:
    torch.manual_seed(effort.seed + 1_000_003 * (len(name) + 100 * ranks.rank()))  # each rank draws its own batches
    checkpoint = effort.checkpoints / name if effort.checkpoints and ranks.count() == 1 else None
    return Stage(network, forks, checkpoint, partial(effort.report, name))
