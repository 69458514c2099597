"""Under torchrun the first rank runs the flow, and the others join it for each training."""

from mqrnn import config, ranks
from mqrnn.dataset import Dataset
from mqrnn.errors import InputError
from mqrnn.extraction import load_dataset
from mqrnn.fitting import train_model
from mqrnn.model import Model


def lead(
    project: config.Project,
    data: Dataset,
    origin: int,
    task: config.Forecast,
    options: config.Model,
    start: Model | None,
) -> Model:
    if ranks.count() > 1:
        ranks.agree((data.columns, data.fingerprint, origin, task, options, start is not None))
    return train_model(data, origin, task, options, start, project.state / "checkpoints")


def follow(project: config.Project) -> None:
    """Train whenever the first rank does, until it sends None."""
    data, model = None, None
    while order := ranks.agree(None):
        columns, fingerprint, origin, task, options, warm = order
        if data is None or data.fingerprint != fingerprint:
            data = load_dataset(project.model_copy(update={"data": columns}))
        if data.fingerprint != fingerprint:
            raise InputError(f"rank {ranks.rank()} read other data than the first; give all ranks the same sources")
        model = train_model(data, origin, task, options, model if warm else None)
