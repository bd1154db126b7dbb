"""`ablate predict`: a bundle's boxes for an image, a folder or a video."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..boxes.detections import Array, DetectionSet
from ..data.cache_home import cache_folder
from ..data.dataset import Image
from ..data.detections_file import check_output, write_detections
from ..deploy.inputs import read_pictures
from ..deploy.model import Model
from ..errors import InputError
from ..store.keys import digest

REGISTERED = "models:/"


def locate_model(model: str | Path, results: str | Path = "results") -> Path:
    """The local folder of a MODEL: a bundle's folder, one in S3, or `models:/NAME@ALIAS` in the results' registry."""
    name = str(model)
    if name.startswith(REGISTERED):
        from ..records.location import tracking_uri
        from ..records.registry import bundle_of

        return bundle_of(name, tracking_uri(Path(results)))
    if name.startswith("s3://"):
        from ..s3 import download_folder

        folder = cache_folder("models") / digest(name.rstrip("/"))
        with FileLock(f"{folder}.lock"):
            download_folder(name, folder)
        return folder
    return Path(name).expanduser()


def load_model(
    bundle: str | Path, *, trust_code: bool = False, threads: int | None = None, results: str | Path = "results"
) -> Model:
    """Opens a MODEL. One that names the user's own `module:Name` code needs `trust_code`."""
    return Model(locate_model(bundle, results), trust_code=trust_code, threads=threads)


def predict(
    bundle: str | Path,
    source: str | Path,
    output: str | Path,
    *,
    min_score: float = 0.0,
    trust_code: bool = False,
    on_image: Callable[[int], None] = lambda count: None,
) -> dict[str, Any]:
    """Writes the detections to `output`, in the format that its suffix names."""
    problems: list[str] = []
    images: list[Image] = []
    pictures = read_pictures(Path(source), problems)
    if Path(output).resolve() == Path(source).resolve():
        raise InputError(f"-o {output}: that is the input. Write the detections somewhere else.")
    check_output(Path(output))
    model = load_model(bundle, trust_code=trust_code)

    def pixels() -> Iterator[Array]:
        for image, picture in pictures:
            images.append(image)
            on_image(len(images))
            yield picture

    started = time.perf_counter()
    found = DetectionSet.stack([boxes[boxes.scores >= min_score] for boxes in model.stream(pixels())])
    seconds = time.perf_counter() - started
    if not images:
        raise InputError(f"{source}: no image could be read. {problems[0]}")
    write_detections(Path(output), images, model.classes, found)
    return {
        "output": str(output),
        "images": len(images),
        "boxes": len(found.flat),
        "images_per_second": len(images) / seconds,
        "problems": problems,
    }
