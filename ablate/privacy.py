"""What must not leave: telemetry from the libraries that we use, and credentials in what we print or store."""

import os
import re
import traceback

NO_TELEMETRY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # "off" still posts one record; an invalid URL fails before connecting
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
SECRET_VARIABLE = re.compile(r"(?i)(TOKEN|PASSWORD|SECRET|_KEY|ACCESS_KEY_ID)$")
MIN_SECRET = 8  # characters; anything shorter would also match ordinary words


def silence_telemetry() -> None:
    """Call before importing any of those libraries: they read these once, at import."""
    os.environ.update(NO_TELEMETRY)


def without_credentials(text: str) -> str:
    """Drops the user and password from addresses, and hides the values of this process's secret variables."""
    text = re.sub(r"(?i)(?<=://)(?:[^/\s:@]*:(?!\d+/)[^@\s]*@)?(?:[^/\s]*@)?|(?<=[?&]password=)[^&\s]*", "", text)
    for name in filter(SECRET_VARIABLE.search, os.environ):
        if len(secret := os.environ[name]) >= MIN_SECRET:
            text = text.replace(secret, f"<{name}>")
    return text


def describe(error: BaseException) -> str:
    return without_credentials(f"{type(error).__name__}: {error}").strip()[:500]


def trace_of(error: BaseException) -> str:
    return without_credentials("".join(traceback.format_exception(error)))
