"""Saves a bundle as an MLflow pyfunc."""

import warnings
from importlib.metadata import version
from pathlib import Path

from ..deploy.bundle import Bundle
from ..deploy.runtime import WHEELS, requirements
from .lineage import CODE
from .registry import BUNDLE, LINEAGE
from .runs import import_mlflow


def save_model(folder: Path, bundle: Path, lineage: Path) -> None:
    """`lineage` moves into the model. Our own code comes from the bundle's wheel: `ablate` on PyPI is not ours."""
    mlflow = import_mlflow()
    from mlflow.types.schema import Array, ColSpec, DataType, ParamSchema, ParamSpec, Schema

    columns = {
        "boxes": Array(DataType.double),  # xyxy, in the image's pixels
        "scores": DataType.double,
        "classes": DataType.string,
        "class_ids": DataType.long,
    }
    signature = mlflow.models.ModelSignature(
        Schema([ColSpec(DataType.binary, "image")]),
        Schema([ColSpec(Array(kind), name) for name, kind in columns.items()]),
        ParamSchema([ParamSpec("min_score", DataType.double, 0.0)]),
    )
    wheels = [f"{BUNDLE}/{WHEELS}/{wheel.name}" for wheel in (bundle / WHEELS).glob("*.whl")]
    with warnings.catch_warnings(action="ignore"):  # it asks for an example image, which would be the user's data
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"bundle": str(bundle)},
            code_paths=[str(path) for path in sorted((lineage / CODE).glob("*"))] or None,
            signature=signature,
            pip_requirements=[f"mlflow=={version('mlflow')}", *requirements(Bundle.read(bundle)), *wheels],
        )
    lineage.rename(folder / LINEAGE)
