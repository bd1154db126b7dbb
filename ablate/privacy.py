"""Switches that keep Ray, MLflow, ONNX Runtime and the Hugging Face client from reporting to their makers."""

import os

NO_TELEMETRY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # "off" still posts one record; an invalid URL fails before connecting
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def silence_telemetry() -> None:
    """Call before importing any of those libraries: they read these once, at import."""
    os.environ.update(NO_TELEMETRY)
