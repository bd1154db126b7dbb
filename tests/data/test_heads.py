import label_files as files
import numpy as np
import pytest

from ablate.boxes.overlap import iou_matrix
from ablate.data.heads import heads_from_keypoints
from ablate.data.load import load_dataset
from ablate.data.sources import Source
from ablate.errors import InputError

BODY, HEAD = [20, 0, 60, 100], np.array([[32, 0, 48, 20]])
FACING = {0: (40, 13), 1: (43, 10), 2: (37, 10), 3: (47, 11), 4: (33, 11), 5: (56, 28), 6: (24, 28)}
PROFILE = {0: (49, 13), 1: (46, 10), 3: (38, 11)}


def posed(folder, points, count=17):
    keypoints = [value for index in range(count) for value in ((*points[index], 2) if index in points else (0, 0, 0))]
    return files.save(folder / "all.json", files.coco_content(["a"], [[BODY]], keypoints=keypoints))


@pytest.mark.parametrize(("points", "count"), [(FACING, 17), (PROFILE, 17), ({12: (40, 0), 13: (40, 22)}, 14)])
def test_the_box_covers_the_head(tmp_path, points, count):
    heads = heads_from_keypoints(load_dataset(posed(tmp_path, points, count))).heads.flat
    assert iou_matrix(heads.boxes, HEAD) > 0.7
    assert not heads.extras["ignore"].any()


def test_a_head_that_cannot_be_placed_is_not_background(tmp_path):
    heads = heads_from_keypoints(load_dataset(posed(tmp_path, {15: (30, 95)}))).heads.flat
    assert (heads.boxes.tolist(), heads.extras["ignore"].tolist()) == ([BODY], [True])


def test_labelled_heads_are_kept(tmp_path):
    files.voc(tmp_path / "heads")
    sources = [Source(path=posed(tmp_path / "pose", FACING)), Source(path=tmp_path / "heads", role="heads")]
    dataset = heads_from_keypoints(load_dataset(sources))
    files.assert_boxes(dataset.heads.take(np.arange(1, 4)))
    assert dataset.heads.counts[0] == 1 and dataset.heads_labelled.all()
    with pytest.raises(InputError, match="role: heads"):
        heads_from_keypoints(load_dataset(tmp_path / "heads"))
