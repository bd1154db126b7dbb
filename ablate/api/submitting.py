"""`ablate submit`: a study, or a retraining, as a Ray job."""

import json
import os
import re
import secrets
import shlex
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..engine.jobs import JobServer
from ..errors import InputError
from ..privacy import NO_TELEMETRY, SECRET_VARIABLE, without_credentials
from ..s3 import is_s3
from ..study import origin
from ..study.document import MAX_BYTES, parse_document
from ..study.plan import design_of
from ..study.study import load_study
from .packing import STUDY_FOLDER, Luggage, add_code_of, own_luggage

STOP_SECONDS = 60  # for the driver to end its trials and close its runs; Ray allows 3
_RESULT = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)  # as `--json` prints it


def submit(
    study: str | Path,
    *,
    address: str | None = None,
    retrain: bool = False,
    data: str | Path | Sequence[str | Path] = (),
    set: Mapping[str, Any] | None = None,
    results: str | Path = "results",
    options: Sequence[str] = (),
    include: Sequence[str | Path] = (),
    runtime_env: str | Path | None = None,
    wait: bool = True,
    as_json: bool = True,
    show: Callable[[str], None] = lambda text: None,
) -> dict[str, Any]:
    """Runs `ablate run STUDY` on a cluster or, with `retrain`, `ablate retrain` of the model of that name.

    `options` are added to that command, and with `as_json` its answer comes back as `result`. `show` gets the log,
    piece by piece. An interrupt stops the job.
    """
    sources = [data] if isinstance(data, str | Path) else list(data)
    luggage, extra = Luggage(), _read_runtime_env(runtime_env)
    variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS), **NO_TELEMETRY, **extra.get("env_vars", {})}
    if retrain:
        name, words = str(study), ["retrain", str(study)]
        sources = [_absolute(source) for source in sources]
        _include(luggage, include, Path.cwd(), Path())
    else:
        if sources[1:]:
            raise InputError("--data is given twice. List several sources under `data` in the study file.")
        loaded = load_study(study, sources[0] if sources else None, set)
        design_of(loaded)
        name, words = loaded.name, ["run", str(study)]
        if Path(study).is_file():
            words[1] = f"{STUDY_FOLDER}/{Path(study).name}"
            luggage.add(Path(study), Path(words[1]))
        add_code_of(loaded, luggage)
        _include(luggage, include, loaded.folder, Path(STUDY_FOLDER))
        variables[origin.VARIABLE] = origin.Origin.of(loaded.folder).model_dump_json()
    words += [f"--data={source}" for source in sources]
    words += [f"--set={key}={json.dumps(value, default=str, ensure_ascii=False)}" for key, value in (set or {}).items()]
    words += [f"--results={_absolute(results)}", *options, *["--json"] * as_json]
    command = _tracking_fallback() + shlex.join(["python", "-m", "ablate", *words])
    environment = extra | {"env_vars": variables}
    _refuse_credentials(command, environment)

    server = JobServer(address)
    job = f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40].strip('-')}-{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    with tempfile.TemporaryDirectory(prefix="ablate-job-") as folder:
        # Our packages go apart from the study. Nodes then keep them, with their compiled kernels, from job to job.
        ours = sorted(map(str, own_luggage().write(Path(folder, "ours")).iterdir()))
        environment["py_modules"] = [*extra.get("py_modules", ()), *ours]
        luggage.files[Path("command.txt")] = command  # so that there is a working folder, also for a shipped study
        environment["working_dir"] = str(luggage.write(Path(folder, "job")))
        try:
            server.submit(job, command, environment)
        except KeyboardInterrupt:
            with suppress(InputError):  # it may not have arrived
                server.stop(job)
            raise
    answer = {"job": job, "address": server.address, "results": _absolute(results)}
    if not wait:
        return answer | {"status": "submitted", "exit_code": 0, "cause": "", "result": None}
    return answer | _follow(server, job, show)


def _follow(server: JobServer, job: str, show: Callable[[str], None]) -> dict[str, Any]:
    log: list[str] = []

    def keep(text: str) -> None:
        log.append(without_credentials(text))
        show(log[-1])

    try:
        ending = server.follow(job, keep)
    except KeyboardInterrupt:
        server.stop(job)
        show(f"Stopping the job {job}.\n")
        server.follow(job, lambda text: None)
        raise
    result = None
    with suppress(IndexError, ValueError):
        result = json.loads(_RESULT.findall("".join(log))[-1])
    return asdict(ending) | {"result": result}


def _absolute(place: str | Path) -> str:
    if is_s3(place) or "://" in str(place) or (str(place) == origin.SCENES and not Path(place).exists()):
        return str(place)
    return os.path.abspath(Path(place).expanduser())  # noqa: PTH100 (links are not followed)


def _include(luggage: Luggage, paths: Sequence[str | Path], start: Path, target: Path) -> None:
    for given in paths:
        path = Path(given).absolute().parent.resolve() / Path(given).name
        if not (path.exists() and path.is_relative_to(start) and path.name != ".."):
            raise InputError(f"--include {given}: give a file or folder that lies in {start}.")
        luggage.add(path, target / path.relative_to(start))


def _tracking_fallback() -> str:
    """The cluster's own address for MLflow comes first, since ours may be a forwarded port."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if not uri.startswith(("http://", "https://")) or without_credentials(uri) != uri:
        return ""
    return f'[ -n "$MLFLOW_TRACKING_URI" ] || export MLFLOW_TRACKING_URI={shlex.quote(uri)}; '


def _read_runtime_env(path: str | Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    with Path(path).open("rb") as file:
        fields = parse_document(file.read(MAX_BYTES + 1), str(path)).value
    if not isinstance(fields, dict) or not isinstance(fields.get("env_vars", {}), dict):
        raise InputError(f"{path}: a runtime environment holds keys and values, such as `pip:` and `env_vars:`.")
    if "working_dir" in fields:
        raise InputError(f"{path}: remove `working_dir`, since that is made from the study. Add files with --include.")
    return fields


def _refuse_credentials(command: str, environment: dict[str, Any]) -> None:
    sent = re.sub(r"(?<=ssh://)[\w.-]+@", "", f"{command} {json.dumps(environment)}")  # git@ is no secret
    named = ", ".join(filter(SECRET_VARIABLE.search, environment["env_vars"]))
    if named or without_credentials(sent) != sent:
        raise InputError(
            f"{named or 'An option, or the runtime environment,'} holds a password or key, and Ray would log it. "
            "Set it in the environment of the cluster's nodes."
        )
