"""The flows. Each takes the path of a forecast.toml, and its results appear in one instant or not at all."""

from datetime import datetime
from pathlib import Path

from prefect import flow

from mqrnn.dataset import Request
from mqrnn.registry import Registry
from mqrnn.tracking import open_tracker
from mqrnn.validation import read_project

from . import learning, steps


@flow(name="mqrnn-backtest", persist_result=False)
def backtest(config: Path) -> None:
    """Train up to the first origin, forecast every origin, and publish the scores."""
    project = read_project(config)
    data = steps.load_data(project, Request(slot=steps.slot()))
    scoring = steps.begin("backtest", data, data.last)
    with open_tracker(project) as tracker, tracker.track(scoring, data):
        learning.backtest(project, data, tracker, scoring)
        steps.publish(project, data, [scoring])
        learning.forget_checkpoints(project, scoring)
        steps.report(project, data, tracker, scoring)
    steps.copy_to_target(project)


@flow(name="mqrnn-train", persist_result=False)
def train(config: Path) -> None:
    """Backtest, train on all the data, register the version, and promote it if it earns it."""
    project = read_project(config)
    data = steps.load_data(project, Request(slot=steps.slot()))
    training = steps.begin("train", data, data.last)
    with open_tracker(project) as tracker, tracker.track(training, data):
        registry = Registry(tracker)
        scores = learning.backtest(project, data, tracker, training)
        new = learning.train(project, data, registry, training, scores)
        steps.publish(project, data, [training], registry, learning.judge(project, data, registry, new, scores))
        learning.forget_checkpoints(project, training)
        steps.report(project, data, tracker, training)
    steps.copy_to_target(project)


@flow(name="mqrnn-forecast", persist_result=False)
def forecast(config: Path, origin: str | None = None, at: datetime | None = None) -> None:
    """Forecast with the champion, and publish. The origin is by default the schedule's, or else the data's last."""
    project = read_project(config)
    with open_tracker(project) as tracker:
        champion = Registry(tracker).champion()
        data = steps.load_data_for(project, champion, origin, None if origin else at or steps.slot())
        forecasting = steps.forecast(project, data, champion, steps.check_origin(project, data, origin))
        with tracker.track(forecasting, data):
            steps.score_forecasts(project, data, forecasting)
            steps.publish(project, data, [forecasting])
            steps.report(project, data, tracker, forecasting)
    steps.copy_to_target(project)


@flow(name="mqrnn-run", persist_result=False)
def run(config: Path, at: datetime | None = None) -> None:
    """Train, then forecast. A promotion and both sets of results take effect together."""
    project, at = read_project(config), at or steps.slot()
    data = steps.load_data(project, Request(slot=at, punctual=at is not None))
    origin = steps.check_origin(project, data, None)
    training = steps.begin("train", data, data.last)
    with open_tracker(project) as tracker:
        registry = Registry(tracker)
        with tracker.track(training, data):
            scores = learning.backtest(project, data, tracker, training)
            new = learning.train(project, data, registry, training, scores)
            runs, winner = [training], learning.judge(project, data, registry, new, scores)
            if winner:
                runs.append(steps.forecast(project, data, winner, origin))
                runs[-1].mlflow_run_id = training.mlflow_run_id
                steps.score_forecasts(project, data, runs[-1])
            steps.publish(project, data, runs, registry, winner)
            learning.forget_checkpoints(project, training)
            steps.report(project, data, tracker, runs[-1])
    if winner:
        steps.copy_to_target(project)
    else:
        forecast(config, at=at)


@flow(name="mqrnn-backfill", persist_result=False)
def backfill(config: Path, start: str, end: str | None = None, every: int = 1) -> None:
    """Forecast each origin from `start` to `end` with the champion, and publish them together."""
    project = read_project(config)
    with open_tracker(project) as tracker:
        champion = Registry(tracker).champion()
    data = steps.load_data_for(project, champion, start)
    origins = steps.choose_range(data, start, end, every)
    steps.check_origin(project, data, str(data.label(origins[-1])))
    steps.publish(project, data, [steps.forecast(project, data, champion, origin, explain=False) for origin in origins])
    steps.copy_to_target(project)


@flow(name="mqrnn-monitor", persist_result=False)
def monitor(config: Path) -> None:
    """Score the published forecasts on the actuals that have arrived, and act on a clear decline."""
    project = read_project(config)
    with open_tracker(project) as tracker:
        champion = Registry(tracker).champion()
    data = steps.load_data(project, Request(champion.model.grid, slot=steps.slot()))
    monitoring = steps.begin("monitor", data, data.last)
    steps.score_forecasts(project, data, monitoring)
    steps.publish(project, data, [monitoring])
    declined = steps.watch(project, data, champion)
    steps.copy_to_target(project)
    if declined and project.schedule.retrain and data.last > champion.model.trained_through:
        train(config)
