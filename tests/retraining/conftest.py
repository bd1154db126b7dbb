import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from learning import run_without_ray, write_camera, write_study

from ablate.api import retraining, running
from ablate.records.runs import import_mlflow


@dataclass
class Site:
    """A folder for each camera, and results in which `people` has its first champion, trained on `door`."""

    folder: Path

    @property
    def cameras(self):
        return self.folder / "cameras"

    @property
    def results(self):
        return self.folder / "results"

    @property
    def client(self):
        return import_mlflow().MlflowClient(f"sqlite:///{self.results}/mlflow.db")

    @property
    def champion(self):
        return int(self.client.get_model_version_by_alias("people", "champion").version)

    def run(self, data=None, **keys):
        return running.run(write_study(self.folder, data or self.cameras / "door", **keys), results=self.results)

    def retrain(self, data=None, **options):
        return retraining.retrain("people", data or self.cameras, results=self.results, **{"settle": 0} | options)

    def rollback(self):
        return retraining.rollback("people", results=self.results)

    def decisions(self):
        """Oldest first."""
        experiment = self.client.get_experiment_by_name("people").experiment_id
        return self.client.search_runs([experiment], "tags.`ablate.model` = 'people'", order_by=["start_time"])


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from ablate.records.runs import create_database

    create_database(path := tmp_path_factory.mktemp("mlflow") / "mlflow.db")
    return path


@pytest.fixture
def bare_site(tmp_path, monkeypatch, empty_database):
    """Before its first study."""
    run_without_ray(monkeypatch)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    site = Site(tmp_path)
    site.results.mkdir()
    shutil.copy(empty_database, site.results)
    write_camera(site.cameras / "door", 0)
    return site


@pytest.fixture
def site(bare_site):
    assert bare_site.run()["registered"]["version"] == 1
    return bare_site
