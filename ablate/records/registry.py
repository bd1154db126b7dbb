"""One registered model: its versions, its `champion` alias, and a run for each decision about it.

Moving the alias is the only step that changes what is served, and it comes last. So a kill leaves the old champion or
the whole new one.
"""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from filelock import FileLock

from ..data.cache_home import cache_folder
from ..errors import InputError, suggest
from ..privacy import without_credentials
from ..store.keys import digest
from .location import sqlite_path
from .moving import ARTIFACTS, follow_move
from .runs import DESCRIPTION, create_database, import_mlflow

CHAMPION = "champion"
BUNDLE = "artifacts/model"  # within a version's files, as is the next
LINEAGE = "lineage"

# Tags of a version.
KEY = "ablate.key"  # of what was tried: a study's bundle, or a retraining's data
EXPORT = "ablate.bundle"
REPLACES = "ablate.replaces"
ROLLED_BACK = "ablate.rolled_back"
REFUSED = "ablate.refused."  # and a key: the reason why that challenger lost to this version
# Tags of a decision's run.
MODEL = "ablate.model"
OUTCOME = "ablate.outcome"
LEADS_TO = "ablate.version"  # the champion, once the decision holds

FIRST = "It is the first champion."
MAX_TAG = 4900  # characters
_URI = re.compile(r"models:/([^/@]+)(?:@([\w-]+)|/(\d+))")


class RegistryError(InputError):
    """MLflow cannot be reached, or refuses a call."""


@dataclass(frozen=True)
class Version:
    number: int
    source: str  # where its files lie
    tags: Mapping[str, str]
    reason: str  # why it was promoted


@dataclass(frozen=True)
class Candidate:
    folder: Path  # a saved MLflow model
    key: str
    bundle_key: str


@dataclass(frozen=True)
class Decision:
    outcome: str
    reason: str
    metrics: Mapping[str, float]
    files: Sequence[Path]  # its report


def is_registry_uri(model: object) -> bool:
    return str(model).startswith("models:/")


def bundle_of(uri: str, tracking_uri: str) -> Path:
    """The bundle of `models:/NAME@ALIAS` or `models:/NAME/VERSION`, on this machine."""
    return part_of(uri, tracking_uri, BUNDLE)


def part_of(uri: str, tracking_uri: str, part: str) -> Path:
    if not (parts := _URI.fullmatch(uri)):
        raise InputError(f"{uri}: write models:/NAME@{CHAMPION}, or models:/NAME/VERSION.")
    name, alias, number = parts.groups()
    with open_registry(tracking_uri, name) as registry:
        registry.require()
        version = registry.aliased(alias) if alias else registry.versions().get(int(number))
        if version is None:
            raise InputError(
                f"{uri}: that model has no such {'alias' if alias else 'version'}. `ablate ui` lists them."
            )
        return registry.fetch(version, part)


@contextmanager
def open_registry(uri: str, name: str, *, create: bool = False) -> Iterator["Registry"]:
    """Within it, what MLflow or its storage raises becomes a `RegistryError`."""
    mlflow, database = import_mlflow(), sqlite_path(uri)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    if database and not database.exists() and not create:
        raise RegistryError(
            f'{database}: there is no MLflow database, and so no model "{name}". Run its study first, or give the '
            "results folder or the MLFLOW_TRACKING_URI that the study used."
        )
    try:
        if database:
            with FileLock(f"{database}.lock"):
                (follow_move if database.exists() else create_database)(database)
        yield Registry(mlflow, uri, name)
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("mlflow", "sqlalchemy", "botocore", "boto3", "requests"):
            raise
        cause = without_credentials(str(error)).partition("\n")[0][:200]
        raise RegistryError(f"MLflow at {without_credentials(uri)} cannot be used ({cause}).") from error


class Registry:
    def __init__(self, mlflow: Any, uri: str, name: str) -> None:
        self.uri, self.name = uri, name
        self._mlflow, self._client = mlflow, mlflow.MlflowClient(uri, uri)

    def require(self) -> None:
        if self._model() is None:
            known = [model.name for model in self._client.search_registered_models()]
            hint = suggest(self.name, known) if known else "`ablate run` registers a study's winner."
            raise InputError(f'MLflow at {without_credentials(self.uri)} has no model "{self.name}". {hint}')

    def champion(self) -> Version | None:
        return self.aliased(CHAMPION)

    def aliased(self, alias: str) -> Version | None:
        model = self._model()
        if model is None or alias not in model.aliases:
            return None
        return _version(self._client.get_model_version(self.name, model.aliases[alias]))

    def versions(self) -> dict[int, Version]:
        found: dict[int, Version] = {}
        token = None
        while True:
            page = self._client.search_model_versions(f"name = {self._quoted}", page_token=token)
            found |= {int(one.version): _version(one) for one in page}
            if not (token := page.token):
                return found

    def fetch(self, version: Version, part: str) -> Path:
        """A folder of a version's files. Those never change, so each is downloaded once."""
        if KEY not in version.tags:
            raise InputError(f'Version {version.number} of "{self.name}" was not registered by ablate. Name another.')
        if sqlite_path(self.uri) and version.source.startswith("file:"):
            return Path(url2pathname(urlparse(version.source).path), part)
        folder = cache_folder("models") / digest(version.source, part)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                with TemporaryDirectory(dir=folder.parent) as partial:
                    address = f"{version.source}/{part}"
                    got = self._mlflow.artifacts.download_artifacts(address, dst_path=partial, tracking_uri=self.uri)
                    Path(got).rename(folder)
        return folder

    def found(self, model: Candidate, experiment: str) -> int:
        """Registers the first champion, which has nothing to be compared with."""
        number = self._register(model, None, FIRST, experiment, None)
        self._client.set_registered_model_alias(self.name, CHAMPION, str(number))
        return number

    def promote(self, model: Candidate, replaces: Version, decision: Decision, experiment: str) -> int:
        with self._recording(decision, experiment) as run:
            self._crown(run, number := self._register(model, replaces, decision.reason, experiment, run.run_id))
        return number

    def decided(self, key: str, *, undone_too: bool) -> tuple[Version | None, str] | None:
        """If this was tried before: the version that it became, if any, and the reason given then.

        A loss to a version that has been rolled back counts only with `undone_too`.
        """
        versions, champion = self.versions(), self.champion()
        served = {one.tags.get(REPLACES) for one in versions.values()} | {champion and str(champion.number)}
        for _, one in sorted(versions.items(), reverse=True):
            if REFUSED + key in one.tags and (undone_too or ROLLED_BACK not in one.tags):
                return None, one.tags[REFUSED + key]
            if one.tags.get(KEY) == key and (str(one.number) in served or ROLLED_BACK in one.tags):
                return one, one.reason
        return None

    def refuse(self, key: str, champion: Version, decision: Decision, experiment: str) -> None:
        with self._recording(decision, experiment):
            self._client.set_model_version_tag(self.name, champion.number, REFUSED + key, decision.reason[:MAX_TAG])

    def roll_back(self, champion: Version, earlier: Version, decision: Decision, experiment: str) -> None:
        with self._recording(decision, experiment) as run:
            self._client.set_model_version_tag(self.name, champion.number, ROLLED_BACK, time.strftime("%F %T %z"))
            self._crown(run, earlier.number)

    def close_open_decisions(self, experiment: str) -> None:
        """Ends the runs that a kill left open. Call it while no decision can be under way."""
        if found := self._client.get_experiment_by_name(experiment):
            query = f"tags.`{MODEL}` = {self._quoted} and attributes.status = 'RUNNING'"
            for run in self._client.search_runs([found.experiment_id], query):
                champion = self.champion()
                held = champion is not None and run.data.tags.get(LEADS_TO) == str(champion.number)
                self._client.set_terminated(run.info.run_id, "FINISHED" if held else "KILLED")

    def _register(
        self, model: Candidate, replaces: Version | None, reason: str, experiment: str, run_id: str | None
    ) -> int:
        """A version that a kill left without the alias is taken up again."""
        tags = {KEY: model.key, EXPORT: model.bundle_key} | ({REPLACES: str(replaces.number)} if replaces else {})
        if self._model() is None:
            self._client.create_registered_model(self.name)
        for left in self.versions().values():
            if tags.items() <= left.tags.items() and ROLLED_BACK not in left.tags:
                return left.number
        logged = self._client.create_logged_model(self._experiment(experiment), "detector", run_id)
        self._client.log_model_artifacts(logged.model_id, str(model.folder))
        self._client.finalize_logged_model(logged.model_id, "READY")
        # Given a model and no run, a database client looks the model up in ./mlflow.db. A server needs the model.
        model_id = logged.model_id if run_id or self.uri.startswith("http") else None
        made = self._client.create_model_version(
            self.name, logged.artifact_location, run_id, tags, description=_as_code(reason), model_id=model_id
        )
        return int(made.version)

    def _crown(self, run: Any, number: int) -> None:
        self._client.set_tag(run.run_id, LEADS_TO, str(number))
        self._client.set_registered_model_alias(self.name, CHAMPION, str(number))

    @contextmanager
    def _recording(self, decision: Decision, experiment: str) -> Iterator[Any]:
        tags = {MODEL: self.name, OUTCOME: decision.outcome, DESCRIPTION: _as_code(decision.reason)}
        name = f"{self.name}: {decision.outcome}"
        run = self._client.create_run(self._experiment(experiment), None, tags, name).info
        now = int(1000 * time.time())
        figures = [self._mlflow.entities.Metric(name, value, now, 0) for name, value in decision.metrics.items()]
        self._client.log_batch(run.run_id, figures)
        for path in decision.files:
            self._client.log_artifact(run.run_id, str(path))
        yield run
        self._client.set_terminated(run.run_id)

    def _experiment(self, name: str) -> str:
        found = self._client.get_experiment_by_name(name)
        if found is None:
            database = sqlite_path(self.uri)
            artifacts = database and (database.parent / ARTIFACTS).as_uri()
            return self._client.create_experiment(
                name, artifacts, {"mlflow.experimentKind": "custom_model_development"}
            )
        if found.lifecycle_stage != "active":
            self._client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def _model(self) -> Any:
        try:
            return self._client.get_registered_model(self.name)
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    @property
    def _quoted(self) -> str:
        return f'"{self.name}"' if "'" in self.name else f"'{self.name}'"


def _as_code(text: str) -> str:
    """For a field that MLflow shows as Markdown, so that names from the user's files stay text."""
    return "    " + " ".join(text.split())[:MAX_TAG]


def _version(found: Any) -> Version:
    return Version(int(found.version), found.source, dict(found.tags), (found.description or "").strip())
