"""The script that MLflow runs to load a registered model. It is copied into the model, so its imports are absolute."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from ablate.data.pixels import decode_image
from ablate.deploy.model import Model
from ablate.errors import InputError


class Detector(PythonModel):
    def load_context(self, context: Any) -> None:
        self._model = Model(Path(context.artifacts["bundle"]), trust_code=True)  # MLflow has just run the model's code

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """One row in, an image file's bytes; one row out."""
        try:
            pictures = [decode_image(content, f"Image {row}") for row, content in enumerate(model_input["image"], 1)]
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        rows = []
        for found in self._model.stream(pictures):
            kept = found[found.scores >= params["min_score"]]
            classes = [self._model.classes[label] for label in kept.labels]
            rows.append([kept.boxes.tolist(), kept.scores.tolist(), [c.name for c in classes], [c.id for c in classes]])
        return pd.DataFrame(rows, columns=["boxes", "scores", "classes", "class_ids"])


set_model(Detector())
