"""From a dataset to a model."""

import hashlib
import logging
import time
from dataclasses import replace
from pathlib import Path

import polars as pl

from mqrnn import config, ranks
from mqrnn.dataset import Dataset
from mqrnn.encoding import Encoding
from mqrnn.model import Model, find_device
from mqrnn.plan import choose_plan
from mqrnn.progress import progress_bar
from mqrnn.training import Effort, refit, train_ensemble

log = logging.getLogger(__name__)


def train_model(
    data: Dataset,
    origin: int,
    task: config.Forecast,
    options: config.Model,
    start: Model | None = None,
    checkpoints: Path | None = None,
) -> Model:
    """Train on what was known at `origin`, afresh or from the weights of `start`."""
    started, device = time.monotonic(), find_device(options.device)
    encoding = start.encoding if start else Encoding.learn(data, origin)
    panel, attributes = encoding.training_panel(data, origin)
    panel = panel.to(device)
    if checkpoints:  # only the very same training may resume
        columns = data.columns.model_dump(include=set(config.Columns.model_fields))
        same = (origin, columns, task.horizon, task.lead, options, start and start.trained_through)
        checkpoints = checkpoints / f"{data.fingerprint}-{hashlib.sha256(repr(same).encode()).hexdigest()[:16]}"
    seconds = None
    if options.budget:
        seconds = ranks.agree(config.duration(options.budget).total_seconds() - (time.monotonic() - started))
    with progress_bar() as report:
        effort = Effort(options.steps, options.members, seconds, options.calibrate, options.seed, report, checkpoints)
        if start:
            trained = refit(start.trained, panel, start.trained_through - data.first, effort)
            return replace(start, trained=trained, trained_through=origin)
        overrides = options.model_dump(include={"encoder", "context", "lags", "seasons", "width"})
        inputs, lead = encoding.inputs(data.columns, panel), task.ahead(data.columns).start - 1
        trained = train_ensemble(
            panel, choose_plan(panel, inputs, data.grid.seconds, task.horizon, lead, **overrides), effort
        )
    sample = attributes[trained.sample.numpy()].cast(pl.String) if attributes.width else attributes
    model = Model(data.columns, task, data.grid, encoding, trained, sample, origin)
    chosen = ", ".join(f"{key} = {str(value).lower()}" for key, value in model.choices().items())
    log.info(
        "Trained through %s in %.0f s on %s: %s", data.grid.time(origin), time.monotonic() - started, device, chosen
    )
    return model
