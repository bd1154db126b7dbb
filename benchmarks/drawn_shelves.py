"""Generated data with a chosen number of objects in each image."""

from pathlib import Path

import cv2
import numpy as np

from ablate import load_dataset
from ablate.data.dataset import Dataset


def drawn_shelves(folder: Path, images: int, objects: int, size: tuple[int, int]) -> Dataset:
    """A train split of JPEG files, on which coloured boxes lie side by side."""
    rng, columns = np.random.default_rng(0), int(np.ceil(objects**0.5))
    cells = np.column_stack(np.divmod(np.arange(objects), columns))[:, ::-1]
    for part in ("images", "labels"):
        (folder / part / "train").mkdir(parents=True)
    for index in range(images):
        centres = (cells + rng.uniform(0.45, 0.55, cells.shape)) / columns
        sides = rng.uniform(0.6, 0.9, cells.shape) / columns
        pixels = cv2.resize(rng.integers(0, 90, (48, 64, 3), np.uint8), size)
        for x1, y1, x2, y2 in (np.hstack([centres - sides / 2, centres + sides / 2]) * (size * 2)).astype(int):
            pixels[y1:y2, x1:x2] = rng.integers(110, 256, 3)
        cv2.imwrite(str(folder / f"images/train/{index}.jpg"), pixels)
        np.savetxt(folder / f"labels/train/{index}.txt", np.hstack([centres, sides]), "0 %.5f %.5f %.5f %.5f")
    (folder / "data.yaml").write_text("train: images/train\nnames: [product]\n")
    return load_dataset(folder)
