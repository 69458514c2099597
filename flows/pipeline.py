"""The flows. Each takes the path of a forecast.toml, and publishes only in its last step."""

from pathlib import Path

from prefect import flow

from mqrnn.config import read_project
from mqrnn.registry import open_registry

from . import steps


@flow(name="mqrnn-backtest", persist_result=False)
def backtest(config: Path) -> None:
    """Train up to the first origin, forecast every origin, and publish the scores."""
    project = read_project(config)
    data = steps.load_data(project)
    scoring = steps.begin("backtest", data, data.last)
    with open_registry(project) as registry, registry.track(scoring, data):
        steps.backtest(project, data, registry, scoring)
        steps.publish(project, data, registry, [scoring])


@flow(name="mqrnn-train", persist_result=False)
def train(config: Path) -> None:
    """Backtest, train on all the data, register the version, and promote it if it earns it."""
    project = read_project(config)
    data = steps.load_data(project)
    training = steps.begin("train", data, data.last)
    with open_registry(project) as registry, registry.track(training, data):
        scores = steps.backtest(project, data, registry, training)
        challenger = steps.train(project, data, registry, training, scores)
        winner = steps.choose_champion(project, data, registry, challenger, scores)
        steps.publish(project, data, registry, [training], promote=challenger if winner is challenger else None)


@flow(name="mqrnn-forecast", persist_result=False)
def forecast(config: Path, origin: str | None = None) -> None:
    """Forecast with the champion, by default from the last observed step, and publish."""
    project = read_project(config)
    with open_registry(project) as registry:
        champion = steps.load_champion(project, registry)
        data = steps.load_data(project, champion.model.grid)
        step = steps.check_origin(project, data, origin)
        forecasting = steps.forecast(project, data, champion, step)
        steps.publish(project, data, registry, [forecasting])


@flow(name="mqrnn-run", persist_result=False)
def run(config: Path) -> None:
    """Train, then forecast. The promotion and both sets of results take effect together."""
    project = read_project(config)
    data = steps.load_data(project)
    step = steps.check_origin(project, data, None)
    training = steps.begin("train", data, data.last)
    with open_registry(project) as registry, registry.track(training, data):
        scores = steps.backtest(project, data, registry, training)
        challenger = steps.train(project, data, registry, training, scores)
        winner = steps.choose_champion(project, data, registry, challenger, scores)
        runs = [training, steps.forecast(project, data, winner, step)]
        steps.publish(project, data, registry, runs, promote=challenger if winner is challenger else None)
