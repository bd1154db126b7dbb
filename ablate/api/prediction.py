"""`ablate predict`: a bundle's boxes for an image, a folder or a video."""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from filelock import FileLock

from .. import s3
from ..boxes.detections import Array, DetectionSet
from ..data.cache_home import cache_folder
from ..data.dataset import Image
from ..data.detections_file import check_output, write_detections
from ..deploy.bundle import MANIFEST
from ..deploy.drawn import Drawn
from ..deploy.inputs import read_pictures
from ..deploy.model import Model
from ..errors import InputError
from ..records import location
from ..store.keys import digest
from ..store.location import open_store
from ..store.store import Store

REGISTERED = "models:/"


def locate_model(model: str | Path, results: str | Path = "results", *, tracking_uri: str | None = None) -> Path:
    """The local folder of a MODEL: a bundle's folder, one in S3, or `models:/NAME@ALIAS` in the results' registry."""
    name = str(model)
    if name.startswith(REGISTERED):
        from ..records.registry import bundle_of

        return bundle_of(name, tracking_uri or location.tracking_uri(open_store(results).local_results))
    return _downloaded(name) if s3.is_s3(name) else Path(name).expanduser()


def load_model(
    bundle: str | Path,
    *,
    trust_code: bool = False,
    threads: int | None = None,
    provider: str | None = None,
    batch_size: int | None = None,
    results: str | Path = "results",
) -> Model:
    """Opens a MODEL. One that names the user's own `module:Name` code needs `trust_code`.

    `provider` is one of ONNX Runtime's, such as `cpu`, `cuda` or `openvino`. Without it, CUDA is used if it is there.
    """
    folder = locate_model(bundle, results)
    return Model(folder, trust_code=trust_code, threads=threads, provider=provider, batch_size=batch_size)


def predict(
    bundle: str | Path,
    source: str | Path,
    output: str | Path,
    *,
    min_score: float = 0.0,
    counted: bool = False,
    draw: str | Path | None = None,
    on_image: Callable[[int], None] = lambda count: None,
    **options: Any,
) -> dict[str, Any]:
    """Writes the detections to `output`, in the format that its suffix names. `options` are `load_model`'s.

    With `counted`, only the boxes that reach the bundle's counting threshold are written. `draw` is a new folder or
    video for the pictures, with the boxes that count drawn on them; or, given a `min_score`, all that are written.
    """
    problems: list[str] = []
    images: list[Image] = []
    pictures = read_pictures(Path(source), problems)
    if Path(output).resolve() == Path(source).resolve():
        raise InputError(f"-o {output}: that is the input. Write the detections somewhere else.")
    check_output(Path(output))
    if draw and Path(draw).resolve().is_relative_to(Path(output).resolve()):
        raise InputError(f"--draw {draw}: the detections go there. Put the pictures somewhere else.")
    drawn = Drawn(Path(draw)) if draw else None
    model = load_model(bundle, **options)
    undrawn: deque[tuple[Image, Array]] = deque()  # the model reads a batch ahead

    def pixels(run: Iterable[tuple[Image, Array]]) -> Iterator[Array]:
        for image, picture in run:
            images.append(image)
            on_image(len(images))
            if drawn:
                undrawn.append((image, picture))
            yield picture

    started = time.perf_counter()
    runs = groupby(pictures, lambda pair: model.is_ordered and Path(pair[0].name).parent)  # a folder is a clip
    results = []
    try:
        for each in (each for _, run in runs for each in model.stream(pixels(run))):
            results.append(kept := each[each.scores >= min_score])
            if drawn:
                shown = kept if min_score and not counted else kept[model.counts(kept)]
                drawn.add(*undrawn.popleft(), shown, model.classes)
    finally:
        if drawn:
            drawn.close()
    found = DetectionSet.stack(results)
    seconds = time.perf_counter() - started
    if not images:
        raise InputError(f"{source}: no image could be read. {problems[0]}")
    confident = found.where(model.counts(found.flat))
    write_detections(Path(output), images, model.classes, written := confident if counted else found)
    return {
        "output": str(output),
        "drawn": draw and str(draw),
        **model.speed,
        "images_per_second": len(images) / seconds,  # with reading, decoding and any drawing
        "boxes": len(written.flat),
        "counted": len(confident.flat),
        "count_threshold": model.bundle.count_threshold,
        "problems": problems,
    }


def _downloaded(uri: str) -> Path:
    """Once for each state of the folder in S3."""
    listed = Store(uri).medium.listing("")  # with no waiting, so that a wrong address or key is told at once
    if MANIFEST not in listed:
        raise InputError(f"{uri}: not a bundle, as it has no {MANIFEST}. Give the folder that a study exported.")
    folder = cache_folder("models") / digest(s3.split(uri), {name: vars(file) for name, file in listed.items()})
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
                s3.download_folder(uri, Path(partial, "model")).rename(folder)
    return folder
