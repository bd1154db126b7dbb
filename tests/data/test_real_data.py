"""Public data sets, as their users have them."""

import numpy as np
import pytest
from label_files import problems_of

from ablate.data.describing import describe
from ablate.data.load import load_dataset
from ablate.data.sources import Source

COUNTS = {  # images and rows: of each split that the set has, or of the whole
    "pedestrians": ("coco", {"train": (120, 297), "val": (50, 126)}),
    "heads_web": ("voc", (300, 7561)),
    "heads_cctv": ("voc", (120, 3899)),
    "shelves": ("yolo", {"train": (214, 8038), "val": (69, 2451)}),
    "faces": ("wider", {"train": (180, 1940), "val": (60, 984)}),
    "pose": ("yolo", {"train": (141, 426), "val": (40, 91)}),
    "cameras/MOT17-02": ("mot", (600, 30003)),
    "cameras/ADL-Rundle-6": ("mot", (525, 5009)),
    "formats/roboflow_coco": ("coco", {"val": (24, 31), "test": (12, 16)}),
    "formats/roboflow_yolov8": ("yolo", {"val": (23, 23), "test": (11, 11)}),
    "formats/labelstudio_coco": ("coco", (136, 427)),
    "formats/crowdhuman_odgt": ("crowdhuman", (1, 7)),
    "formats/sku110k_like_csv": ("csv", (8, 12)),
    "formats/coco_keypoints": ("coco", (4, 14)),
    "formats/crowdpose": ("coco", (2, 5)),
    "outputs/fddb": ("fddb", (2845, 5171)),
    "outputs/coco100": ("coco", (100, 830)),
}
MISSING = {"labelstudio_coco": 133, "crowdhuman_odgt": 1, "sku110k_like_csv": 8, "fddb": 2845, "coco100": 100}


@pytest.mark.parametrize("name", COUNTS)
def test_loads_with_its_counts(shared_data, name):
    found = describe(load_dataset(shared_data / name))
    splits = {split: (counts["images"], counts["boxes"]) for split, counts in found["splits"].items()}
    whole = (found["images"], found["boxes"])
    assert (found["format"], splits if isinstance(COUNTS[name][1], dict) else whole) == COUNTS[name]
    assert found["missing_images"] == MISSING.get(name.rpartition("/")[2], 0)
    assert found["boxes"] == found["objects"] + found["ignore_regions"] + found["dropped_boxes"]


def test_known_flaws_are_found(shared_data):
    web = load_dataset(shared_data / "heads_web")
    assert len(problems_of(web, "no_size")) == 9
    assert (np.bincount(web.group_ids) == 2).sum() == 4

    cctv = load_dataset(shared_data / "heads_cctv")
    assert [category.name for category in cctv.classes] == ["head"]
    assert problems_of(cctv, "class_typo")[0].file.endswith("PartA_01006.xml")
    assert 0.4 < (np.bincount(cctv.group_ids)[cctv.group_ids] > 1).mean() < 0.6

    shelves = load_dataset([Source(path=shared_data / "shelves", group="C?_P??")])
    assert len(set(shelves.split("val").group_ids)) == 9

    faces = load_dataset(shared_data / "faces")
    assert len(problems_of(faces, "empty_box")) == 1
    assert faces.truth.flat.extras["ignore"].sum() == 66

    assert len(load_dataset(shared_data / "cameras" / "MOT17-02").objects.flat) == 18581
    assert [one.name for one in load_dataset(shared_data / "formats" / "roboflow_coco").classes] == ["person"]
