"""The script that MLflow stores beside each model and runs to load it. It uses public names alone."""

from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

import mqrnn


class QuantileForecaster(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.forecaster = mqrnn.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        return self.forecaster.forecast(model_input)


set_model(QuantileForecaster())
