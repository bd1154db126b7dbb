"""Generated data with a chosen number of objects in each image."""

from pathlib import Path

import cv2
import numpy as np

from ablate import load_dataset
from ablate.data.dataset import Dataset


def drawn_shelves(folder: Path, images: int, objects: int, size: tuple[int, int], val: int = 0) -> Dataset:
    """JPEG files on which coloured boxes lie side by side: `images` in the train split, and `val` more."""
    rng, columns = np.random.default_rng(0), int(np.ceil(objects**0.5))
    cells = np.column_stack(np.divmod(np.arange(objects), columns))[:, ::-1]
    for index, split in enumerate(["train"] * images + ["val"] * val):
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True, exist_ok=True)
        centres = (cells + rng.uniform(0.45, 0.55, cells.shape)) / columns
        sides = rng.uniform(0.6, 0.9, cells.shape) / columns
        pixels = cv2.resize(rng.integers(0, 90, (48, 64, 3), np.uint8), size)
        for x1, y1, x2, y2 in (np.hstack([centres - sides / 2, centres + sides / 2]) * (size * 2)).astype(int):
            pixels[y1:y2, x1:x2] = rng.integers(110, 256, 3)
        cv2.imwrite(str(folder / f"images/{split}/{index}.jpg"), pixels)
        np.savetxt(folder / f"labels/{split}/{index}.txt", np.hstack([centres, sides]), "0 %.5f %.5f %.5f %.5f")
    (folder / "data.yaml").write_text("train: images/train\nnames: [product]\n" + "val: images/val\n" * bool(val))
    return load_dataset(folder)
