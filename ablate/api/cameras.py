"""Reads a cameras file."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..study.document import Document
from ..study.schema import validate
from ..video.addresses import is_address, scrubbed
from ..video.layout import Camera, CamerasFile, Shared
from ..video.settings import laid_over
from .tracking import read_document, track_settings


@dataclass(frozen=True)
class Cameras:
    file: CamerasFile
    document: Document
    cameras: dict[str, Camera]  # each with the shared keys, and with absolute paths


def read_cameras(path: Path) -> Cameras:
    document, folder = read_document(path), path.resolve().parent
    if not isinstance(top := document.value, dict):
        raise InputError(f"{path}: a cameras file holds keys and values, starting with `cameras:`.")

    def located(name: str | None) -> str | None:
        if not name or is_address(name := name.strip()):
            return name
        return str(folder / Path(name.replace("\\", "/")).expanduser())

    for owner in [top, *(top["cameras"].values() if isinstance(top.get("cameras"), dict) else ())]:
        if isinstance(owner, dict) and isinstance(named := owner.get("track"), str):
            owner["track"] = track_settings(located(scrubbed(named)) or folder).model_dump(exclude_none=True)
        elif isinstance(owner, dict) and isinstance(named, dict):
            owner["track"] = {key.removeprefix("track."): value for key, value in named.items()}
    validate(CamerasFile, scrubbed(top), lambda at: document.place(*at))  # a complaint quotes the value
    file, cameras = validate(CamerasFile, top, lambda at: document.place(*at)), {}
    for name, own in file.cameras.items():
        camera = own.but(**{key: getattr(file, key) for key in Shared.model_fields.keys() - own.model_fields_set})
        if own.model and own.detections:
            raise document.error(("cameras", name), f'"{name}" has both `model` and `detections`. Keep one.')
        if not (camera.source or camera.detections):
            raise document.error(("cameras", name), f'"{name}" needs a `source`: a video, frames or a stream.')
        if not (camera.zones or camera.lines):
            cause = f'"{name}" has nothing to count. Add, say, `zones: {{all: [[0, 0], [1, 0], [1, 1], [0, 1]]}}`.'
            raise document.error(("cameras", name), cause)
        paths = {key: located(getattr(camera, key)) for key in ("source", "model", "detections")}
        cameras[name] = camera.but(**paths, track=laid_over(file.track, own.track) if own.track else file.track)
    return Cameras(file, document, cameras)
