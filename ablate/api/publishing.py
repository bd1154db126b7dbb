"""A study's own folder: the summary and the report, and for results in S3, the upload of it all."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..analysis.outcomes import Outcome
from ..deploy.bundle import MANIFEST
from ..store.code import code_key
from ..store.files import write_json
from ..store.keys import digest
from ..study.plan import Plan

SUMMARY = "summary.json"


def publish(plan: Plan, outcomes: list[Outcome], summary: dict[str, Any]) -> tuple[Path, ...]:
    """Saves the summary and the report, and gives the summary the places where they and the bundle lie."""
    written = write_report(plan, outcomes, summary)
    summary["report"] = _address_of(plan, written[0])
    shipped = []
    for owner, key in ((summary, "export"), (summary.get("tracker", {}), "file")):
        if owner.get(key):
            path = Path(owner[key])
            shipped += [each for each in (path, *path.rglob("*")) if each.is_file()]
            owner[key] = _address_of(plan, path)
    write_json(saved := plan.folder / SUMMARY, summary)
    upload(plan, [*shipped, *written, saved])
    return saved, *written


def write_report(plan: Plan, outcomes: list[Outcome], summary: dict[str, Any]) -> tuple[Path, ...]:
    """The page comes first. Nothing is written while the files show this very summary."""
    record = f"reports/{plan.study.name}.json"
    key = digest(
        {name: part for name, part in summary.items() if name != "trainings"},
        version("ablate"),
        code_key("ablate.report.page"),
        str(plan.folder) * plan.store.is_remote,  # each machine then has files of its own
    )
    last = plan.store.get(record) or {"key": None, "files": []}
    written = tuple(plan.folder / name for name in last["files"])
    if last["key"] != key or not all(path.exists() for path in written):
        from ..report import page

        files = page.write_report(plan, outcomes, summary, plan.folder)
        written = tuple(sorted(files, key=lambda path: path.suffix != ".html"))
        plan.store.put(record, {"key": key, "files": [path.relative_to(plan.folder).as_posix() for path in written]})
    return written


def upload(plan: Plan, paths: list[Path] | tuple[Path, ...]) -> None:
    """Sends what changed. JSON files go last, as they name the others."""
    if not plan.store.is_remote:
        return
    record, target = f"uploads/{plan.study.name}.json", plan.store.results.within(plan.study.name)
    sent, present = (plan.store.get(record) or {"files": {}})["files"], target.listing()
    for path in sorted(paths, key=lambda path: (path.suffix == ".json", path.name == SUMMARY)):
        name, content = path.relative_to(plan.folder).as_posix(), path.read_bytes()
        checksum = hashlib.sha256(content).hexdigest()
        if sent.get(name) != checksum or name not in present:
            target.write(name, content)
            sent[name] = checksum
    bundles = [path.parent for path in paths if path.name == MANIFEST]
    for name in list(sent):  # what a new bundle no longer holds
        if (path := plan.folder / name) not in paths and any(map(path.is_relative_to, bundles)):
            target.remove(name)
            del sent[name]
    plan.store.put(record, {"files": sent})


def _address_of(plan: Plan, path: Path) -> str:
    if not plan.store.is_remote:
        return str(path)
    return f"{plan.store.results.address}/{path.relative_to(plan.store.local_results).as_posix()}"
