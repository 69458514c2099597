"""Whether a new model has earned its place. It is judged by its backtest, never on data that it trained on."""

from mqrnn import batch, config
from mqrnn.backtest import Backtest
from mqrnn.dataset import Dataset
from mqrnn.errors import ForecastError
from mqrnn.model import INPUT_KEYS, Model
from mqrnn.quantiles import LEVELS, MEDIAN

CLEARLY_WORSE = 1.05  # two seeds of one config differ by a few percent
SAMPLE_SERIES = 2_000


def with_inputs_of(project: config.Project, model: Model) -> config.Project:
    """The project, reading the covariates that `model` was trained on."""
    inputs = {key: getattr(model.columns, key) for key in INPUT_KEYS}
    return project.model_copy(update={"data": project.data.model_copy(update=inputs)})


def config_changed(project: config.Project, champion: Model, options: config.Model) -> bool:
    before, now = (each.model_dump(exclude={"seed", "device"}) for each in (options, project.model))
    return before != now or champion.difference(project.data, project.forecast, INPUT_KEYS) is not None


def against_baseline(scores: Backtest) -> str | None:
    """This and the next two return the reason to refuse, if there is one."""
    ours, naive = scores.total_loss(), scores.total_loss("seasonal_naive")
    return f"its backtest lost to seasonal naive, {_losses(scores, ours, naive)}" if ours > naive else None


def against_rival(scores: Backtest, rival: Backtest) -> str | None:
    ours, theirs = scores.total_loss(), rival.total_loss()
    worse = ours > CLEARLY_WORSE * theirs
    return f"its backtest lost to the champion's config, {_losses(scores, ours, theirs)}" if worse else None


def against_twin(model: Model, twin: Model, data: Dataset) -> str | None:
    """The final weights never had a backtest, so they must forecast much as those that did."""
    shard = data.shards[0].load()
    shard = shard.take(shard.begun(data.last + model.plan.reach)[:SAMPLE_SERIES])
    try:
        (final,), (tested,) = (batch.forecast(each, shard, [data.last], data.reissued) for each in (model, twin))
        final.numbers  # noqa: B018  # which refuses forecasts that are not finite
    except ForecastError:
        return "its forecasts are not finite"
    low, high = LEVELS.index(0.1), LEVELS.index(0.9)
    size = tested.ladders[..., MEDIAN].abs().sum()
    width = (tested.ladders[..., high] - tested.ladders[..., low]).sum() + 0.01 * size
    distance = (final.ladders - tested.ladders)[..., [low, MEDIAN, high]].abs().mean(-1).sum()
    far = distance > width + 1e-3 * model.trained.prior.unit.item() * len(final.numbers)
    return f"its forecasts lie {distance / width:.1f} intervals from those of its backtest's model" if far else None


def _losses(scores: Backtest, ours: float, theirs: float) -> str:
    volume = float(scores.metrics.filter(model="mqrnn")["abs_actual"].sum()) or 1.0
    return f"with a loss of {ours / volume:.4g} against {theirs / volume:.4g}"
