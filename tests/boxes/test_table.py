import numpy as np
import pytest

from ablate.boxes.compiled import box_at
from ablate.boxes.table import clear, new_table, put, touching


def scene(rng, count, kind):
    corners = rng.uniform(-500, 1500, (count, 2)) * {"strip": (1, 0), "pile": 0.02}.get(kind, 1)
    sides = rng.lognormal(4, 1.5 if kind == "any size" else 0.3, (count, 2))
    boxes = np.rint(np.hstack([corners, corners + sides]) / 8).astype(np.float32)  # so that many edges just meet
    boxes[0] += {"outlier": 1e6, "not finite": np.inf}.get(kind, 0)
    boxes[1], boxes[2] = (150, 150, -30, -30), (-60, -60, 180, 180)  # inside out, and around it
    return boxes


@pytest.mark.parametrize("kind", ["even", "any size", "strip", "pile", "outlier", "not finite"])
def test_touching_finds_exactly_the_overlapping_slots_in_its_range(kind):
    rng = np.random.default_rng(0)
    table, found = new_table(np.array([4608]))
    for count in (4608, 100, 2500):  # one table serves image after image, with cells and without
        boxes = scene(rng, count, kind)
        clear(table, boxes, np.arange(count))
        for slot in range(count):
            put(table, slot, box_at(boxes, slot))
        for moved in (0, 30):
            for slot in rng.choice(count, moved):
                boxes[slot] += np.tile(rng.integers(-60, 60, 2), 2)
                put(table, slot, box_at(boxes, slot))
            for row in (1, *rng.choice(count, 150)):
                start, stop = sorted(rng.choice(count, 2)) if row % 3 == 2 else (0, count)
                meets = ((boxes[:, :2] < boxes[row, 2:]) & (boxes[:, 2:] > boxes[row, :2])).all(axis=1)
                touched = found[: touching(table, start, stop, box_at(boxes, row), found)]
                assert touched.tolist() == (np.flatnonzero(meets[start:stop]) + start).tolist()
