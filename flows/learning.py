"""The tasks that backtest, train and judge a new version."""

import logging
import shutil
import time
from contextlib import suppress
from functools import partial

import polars as pl
from prefect.artifacts import create_table_artifact

from mqrnn import arrivals, following, promotion
from mqrnn.backtest import Backtest, choose_origins, run_backtest
from mqrnn.config import Project
from mqrnn.dataset import Dataset, Request
from mqrnn.errors import InputError
from mqrnn.extraction import load_dataset
from mqrnn.layout import Earlier, summarise_earlier
from mqrnn.model import INPUT_KEYS, TASK_KEYS
from mqrnn.registry import CHAMPION, Registry, Version
from mqrnn.results import Run
from mqrnn.status import lookback
from mqrnn.tracking import Tracker

from .cluster import mapper
from .steps import step

log = logging.getLogger(__name__)


@step
def backtest(project: Project, data: Dataset, tracker: Tracker, run: Run) -> Backtest:
    options = project.model.shared_by(2 if run.kind == "train" else 1)
    result = run_backtest(
        data, project.forecast, options, project.backtest, partial(following.lead, project), mapper(project)
    )
    run.tables |= result.tables(data)
    tracker.log_backtest(run, result)
    scores = [{"model": model, **result.scores(model)} for model in ("mqrnn", "seasonal_naive")]
    create_table_artifact(scores, description="Backtest: weighted quantile loss, and each quantile's coverage")
    if scores[0]["loss"] is not None:
        log.info("Weighted quantile loss: %.4f, against %.4f for seasonal naive", *(row["loss"] for row in scores))
    return result


@step
def train(project: Project, data: Dataset, registry: Registry, run: Run, scores: Backtest) -> Version:
    model = following.lead(project, data, data.last, project.forecast, project.model.shared_by(2), None)
    since = data.last - max(model.plan.history, lookback(model.task), arrivals.window(data.grid))
    earlier = (
        Earlier(since, pl.concat(summarise_earlier(shard, since) for shard in data)) if since > data.first else None
    )
    version = registry.register(run, model, earlier, scores)
    run.model_version = version.number
    return version


@step
def judge(project: Project, data: Dataset, registry: Registry, new: Version, scores: Backtest) -> Version | None:
    """Return `new` if it has earned its place. Otherwise it becomes the challenger, with the reason."""
    champion = None
    if CHAMPION in (aliases := registry.aliases()):
        with suppress(InputError):  # a damaged champion is no rival
            champion = registry.load(aliases[CHAMPION])
    if champion and (
        champion.model.grid != data.grid or champion.model.difference(project.data, project.forecast, TASK_KEYS)
    ):
        champion = None
    reason = promotion.against_baseline(scores) or promotion.against_twin(new.model, scores.model, data)
    if not reason and champion and promotion.config_changed(project, champion.model, champion.options):
        rival = _refit(project, data, champion)
        reason = promotion.against_rival(scores, rival) if rival else None
    if not reason:
        return new
    registry.refuse(new.number, reason, champion)
    log.warning("Version %d stays the challenger: %s", new.number, reason)
    return None


def forget_checkpoints(project: Project, run: Run) -> None:
    """Those of this run's data, and those that no run has come back to for a day."""
    for folder in project.state.glob("checkpoints/*"):
        with suppress(OSError):
            if folder.name.startswith(run.data_fingerprint) or time.time() - folder.stat().st_mtime > 86_400:
                shutil.rmtree(folder)


def _refit(project: Project, data: Dataset, champion: Version) -> Backtest | None:
    """The champion's config, backtested at the same origins, unless the data no longer has its inputs."""
    log.info("The config has changed since version %d, so its config is backtested too", champion.number)
    origins = [data.label(origin) for origin in choose_origins(data, project.forecast, project.backtest)]
    settings = project.backtest.model_copy(update={"origins": origins})
    if champion.model.difference(project.data, project.forecast, INPUT_KEYS):
        try:
            data = load_dataset(
                promotion.with_inputs_of(project, champion.model), Request(data.grid, data.label(data.last))
            )
        except InputError:
            return None
    options = champion.options.model_copy(update={"device": project.model.device}).shared_by(2)
    task = project.forecast.model_copy(update={"totals": [], "rollups": []})
    return run_backtest(data, task, options, settings, partial(following.lead, project), mapper(project))
