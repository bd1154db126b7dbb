"""A page of images with their boxes drawn: the quickest way to see that labels were read correctly."""

import colorsys
from pathlib import Path

import cv2
import numpy as np

from ..boxes.detections import Array, Detections
from ..boxes.resize import fitted_sizes, resize
from ..errors import InputError
from .dataset import Dataset
from .describing import evenly
from .frames import peek_frame, video_and_frame
from .pixels import read_image
from .writing import replacing

COLUMNS, ROWS = 4, 4
CELL = (480, 360)
CAPTION = 20  # pixels
IGNORED, HEAD, TEXT = (255, 60, 60), (255, 255, 255), (230, 230, 230)


def write_contact_sheet(dataset: Dataset, path: Path) -> bool:
    """Shows the most crowded image and an even sample. False, and no file, where no image can be read."""
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise InputError(f"{path}: the contact sheet is a picture. End its name in .jpg or .png.")
    present = np.flatnonzero([bool(image.digest) for image in dataset.images])
    if not len(present):
        return False
    chosen = present
    if len(present) > COLUMNS * ROWS:
        densest = present[dataset.truth.counts[present].argmax()]
        others = present[present != densest]
        chosen = np.append(densest, others[evenly(len(others), COLUMNS * ROWS - 1)])
    cells = [_cell(dataset, index) for index in chosen.tolist()]
    cells += [np.zeros_like(cells[0])] * (-len(cells) % COLUMNS)
    sheet = np.vstack([np.hstack(cells[start : start + COLUMNS]) for start in range(0, len(cells), COLUMNS)])
    with replacing(path) as partial:
        cv2.imencode(path.suffix, sheet[..., ::-1])[1].tofile(partial)
    return True


def _cell(dataset: Dataset, index: int) -> Array:
    image = dataset.images[index]
    frame = video_and_frame(image.path)
    width, height = fitted_sizes(image.size, CELL, "keep_aspect").tolist()
    pixels = resize(peek_frame(*frame) if frame else read_image(image.path), (width, height)).copy()
    scale = np.tile([width / image.width, height / image.height], 2)
    if dataset.heads is not None:
        heads = dataset.heads[index]
        heads = heads[~heads.extras["ignore"]]
        _draw(pixels, heads, scale, [HEAD] * len(heads))
    truth = dataset.truth[index]
    marks = zip(truth.labels.tolist(), truth.extras["ignore"], strict=True)
    _draw(pixels, truth, scale, [IGNORED if ignored else _colour(label) for label, ignored in marks])
    cell = np.zeros((CELL[1] + CAPTION, CELL[0] + 4, 3), np.uint8)
    cell[CAPTION : CAPTION + height, :width] = pixels
    caption = f"{image.split}: {image.name[-48:]}".encode(errors="replace").decode()
    cv2.putText(cell, caption, (2, CAPTION - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.45, TEXT, 1, cv2.LINE_AA)
    return cell


def _draw(pixels: Array, found: Detections, scale: Array, colours: list[tuple[int, ...]]) -> None:
    for box, colour in zip(np.rint(found.boxes * scale).clip(-9, 9999).astype(int).tolist(), colours, strict=True):
        cv2.rectangle(pixels, box[:2], box[2:], colour, 1)


def _colour(label: int) -> tuple[int, ...]:
    """Green first, then hues far apart; never the red of ignore regions."""
    hue = 0.1 + 0.75 * ((0.3 + 0.618 * label) % 1)
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 1, 1))
