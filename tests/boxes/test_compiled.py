import numpy as np
from box_samples import random_boxes

from ablate.boxes.compiled import box_at, kernel, new_table, put, touching
from ablate.boxes.overlap import iou_matrix


def test_touching_finds_exactly_the_overlapping_slots_in_its_range():
    boxes = np.rint(random_boxes(np.random.default_rng(0), 100) / 8).astype(np.float32)
    table, found = new_table(np.array([len(boxes)]))
    for slot in range(len(boxes)):
        put(table, slot, box_at(boxes, slot))
    for row, overlaps in enumerate(iou_matrix(boxes, boxes)):
        start, stop = row // 2, row + 1
        count = touching(table, start, stop, box_at(boxes, row), found)
        assert found[:count].tolist() == (np.flatnonzero(overlaps[start:stop]) + start).tolist()


def test_a_kernel_runs_where_numba_has_no_folder_to_cache_in(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])

    def double(number):
        return 2 * number

    compiled = kernel(double)
    assert (compiled(4), compiled.stats.cache_path) == (8, None)
