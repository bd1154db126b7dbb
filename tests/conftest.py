import os
from pathlib import Path

import pytest

from ablate.privacy import silence_telemetry

silence_telemetry()
os.environ.update(TUNE_DISABLE_AUTO_INIT="1", RAY_ENABLE_AUTO_CONNECT="0", AWS_EC2_METADATA_DISABLED="true")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ABLATE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real data sets in ../shared/data")
    return SHARED_DATA
