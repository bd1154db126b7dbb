import pytest
from simulated import run_in_process, write_data, write_study

from ablate.records.recorder import Recorder
from ablate.records.runs import create_database, import_mlflow

FACTORS = {
    "neck": {
        "fpn": {"model.neck": 0.0},
        "hrfpn": {"model.neck": 0.3},
        "wild": {"train.diverges": [0], "train.collapses": [1]},
    },
    "model.unused": [0, 1],
}


@pytest.fixture(scope="session")
def mlflow_uri(tmp_path_factory):
    """One database for all tests, as making one takes seconds. Each test keeps to an experiment of its own."""
    create_database(path := tmp_path_factory.mktemp("mlflow") / "mlflow.db")
    return f"sqlite:///{path}"


@pytest.fixture(scope="session")
def client(mlflow_uri):
    return import_mlflow().MlflowClient(mlflow_uri)


@pytest.fixture(scope="session")
def simulate(tmp_path_factory):
    """Runs a study. All share one store, so each training runs once."""
    folder = tmp_path_factory.mktemp("studies")
    data = write_data(folder / "data")

    def run(name, **keys):
        study = write_study(folder, data, name=name, **{"factors": FACTORS, "ensemble": False} | keys)
        return run_in_process(study, folder / "results")

    return run


@pytest.fixture(scope="session")
def record(mlflow_uri):
    def send(plan, outcomes, summary, artifacts=()):
        warnings = []
        with Recorder(plan, mlflow_uri, warnings.append) as recorder:
            recorder.concluded(outcomes, summary, artifacts)
        assert warnings == []

    return send
