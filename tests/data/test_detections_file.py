import csv
from dataclasses import replace

import label_files as files
import numpy as np
import pytest
from label_files import BOXES, assert_boxes, save
from pycocotools.coco import COCO

from ablate.boxes.detections import Detections, DetectionSet
from ablate.data.dataset import Category, Image
from ablate.data.detections_file import align_files, align_to_truth, read_detections, write_detections
from ablate.data.load import load_dataset
from ablate.errors import InputError

OUTPUTS = ["out.json", "out.csv", "out.txt", "yolo"]
PERSON = [Category(7, "person")]


def found():
    rng = np.random.default_rng(0)
    return DetectionSet.stack([Detections(np.add(own, 1 / 3), rng.random(len(own))) for own in BOXES])


def predicted(folder=""):
    return [Image(f"{folder}{name}.jpg", "", files.WIDTH, files.HEIGHT) for name in files.NAMES]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("write", [files.yolo, files.voc, files.crowdhuman, files.mot])
def test_what_is_written_lines_up_with_the_truth(tmp_path, write, output):
    write(tmp_path / "set")
    write_detections(tmp_path / output, predicted()[::-1], PERSON, found().take(np.arange(3)[::-1]))
    _, aligned = align_to_truth(load_dataset(tmp_path / "set"), [read_detections(tmp_path / output)])
    flat = aligned.detections[0].flat
    assert aligned.detections[0].counts.tolist() == [2, 0, 3]
    np.testing.assert_allclose(flat.boxes, found().flat.boxes, rtol=0, atol=2e-5 if output == "yolo" else 0)
    assert flat.scores.tolist() == found().flat.scores.tolist()


def test_coco_output_has_the_users_ids_and_names(tmp_path):
    truth = load_dataset(files.coco(tmp_path))
    write_detections(tmp_path / "out.json", truth.images, truth.classes, found())
    written = COCO(tmp_path / "out.json")
    assert written.cats == {7: {"id": 7, "name": "person"}}
    assert [entry["image_id"] for entry in written.anns.values()] == [0, 0, 2, 2, 2]


def test_names_stay_text_and_stay_inside(tmp_path):
    images = [
        replace(image, name=name)
        for image, name in zip(predicted(), ["=1+1.jpg", "'@b.jpg", "../../up.jpg"], strict=True)
    ]
    write_detections(tmp_path / "out.csv", images, [Category(1, "-x;=y")], found())
    with (tmp_path / "out.csv").open() as stream:
        assert [(row[0], row[5]) for row in csv.reader(stream)][1] == ("'=1+1.jpg", "'-x;=y")
    back = read_detections(tmp_path / "out.csv")
    assert (back.images[0].name, back.classes) == ("=1+1.jpg", (Category(1, "-x;=y"),))
    write_detections(tmp_path / "a" / "yolo", images, PERSON, found())
    assert [path.parent.name for path in tmp_path.rglob("up.txt")] == ["yolo"]


def test_writing_destroys_nothing(tmp_path):
    labels = files.yolo(tmp_path).parent
    with pytest.raises(InputError, match="holds other files"):
        write_detections(labels, predicted(), PERSON, found())
    write_detections(tmp_path / "yolo", predicted("old/"), PERSON, found())
    with pytest.raises(InputError, match="needs the size"):
        write_detections(tmp_path / "yolo", [replace(image, width=0) for image in predicted()], PERSON, found())
    assert read_detections(tmp_path / "yolo").images[0].name == "old/000001.jpg"
    write_detections(tmp_path / "yolo", predicted(), PERSON, found())
    assert [image.name for image in read_detections(tmp_path / "yolo").images] == [one.name for one in predicted()]
    save(tmp_path / "yolo" / "notes.md", "mine")
    with pytest.raises(InputError, match="holds other files"):
        write_detections(tmp_path / "yolo", predicted(), PERSON, found())


def test_a_coco_list_goes_by_ids_and_keeps_duplicates(tmp_path):
    truth = load_dataset(files.coco(tmp_path / "set"))
    entry = {"image_id": 2, "category_id": 7, "bbox": [1, 2, 3, 4], "score": 0.5}
    file = read_detections(save(tmp_path / "a.json", [entry, entry, entry | {"image_id": 99}]))
    _, aligned = align_to_truth(truth, [file])
    assert_boxes(aligned.detections[0], [[], [], [[1, 2, 4, 6]] * 2])
    assert {"duplicate_detections", "unknown_images"} <= {problem.kind for problem in aligned.problems}
    assert align_to_truth(truth, [read_detections(save(tmp_path / "b.json", []))])[1].detections[0].counts.sum() == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "000001.jpg,1,2,30,40,object,0.5"),
        ("a.json", [{"image_id": 0, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}]),
    ],
)
def test_other_classes_point_to_merging(tmp_path, name, content):
    truth, file = load_dataset(files.coco(tmp_path / "set")), read_detections(save(tmp_path / name, content))
    with pytest.raises(InputError, match="--merge-classes"):
        align_to_truth(truth, [file])
    assert align_to_truth(truth, [file], merge_classes=True)[1].detections[0].counts.tolist() == [1, 0, 0]


def test_namesakes_in_two_splits_are_never_mixed_up(tmp_path):
    for seed, split in enumerate(("train", "val")):
        save(tmp_path / "set" / split / "1.jpg", files.picture(seed))
        save(tmp_path / "set" / split / "labels.json", files.coco_content(["1"], BOXES[:1]))
    truth = load_dataset(tmp_path / "set")
    bare = read_detections(save(tmp_path / "a.csv", "1.jpg,1,2,30,40,person,0.5"))
    with pytest.raises(InputError, match="--split"):
        align_to_truth(truth, [bare])
    assert align_to_truth(truth, [bare], split="val")[1].detections[0].counts.tolist() == [1]
    of_train = read_detections(save(tmp_path / "b.csv", "train/1.jpg,1,2,30,40,person,0.5"))
    assert align_to_truth(truth, [of_train])[1].detections[0].counts.tolist() == [1, 0]
    with pytest.raises(InputError, match="none of its images"):
        align_to_truth(load_dataset(tmp_path / "set" / "val"), [of_train])


def test_files_of_every_format_line_up_with_each_other(tmp_path):
    for output in OUTPUTS:
        write_detections(tmp_path / output, predicted(), PERSON, found())
    aligned = align_files([read_detections(tmp_path / output) for output in OUTPUTS])
    assert aligned.classes == tuple(PERSON)
    for one in aligned.detections:
        assert_boxes(one, [image.boxes for image in found()])
    others = {"b.jpg,1,2,30,40,person,0.5": "shares no image", "000001.jpg,1,2,30,40,can,0.5": "--merge-classes"}
    for text, message in others.items():
        with pytest.raises(InputError, match=message):
            align_files([read_detections(tmp_path / "out.json"), read_detections(save(tmp_path / "b.csv", text))])


@pytest.mark.parametrize("name", ["bb", "bb.jpg"])
@pytest.mark.parametrize("write", [files.coco, files.yolo])
def test_a_coco_list_may_give_file_names_as_ids(tmp_path, write, name):
    write(tmp_path / "set", ["aa", "bb", "cc"])
    truth = load_dataset(tmp_path / "set")
    row = {"image_id": name, "category_id": truth.classes[0].id, "bbox": [1, 2, 3, 4], "score": 0.5}
    _, aligned = align_to_truth(truth, [read_detections(save(tmp_path / "found.json", [row]))])
    assert aligned.detections[0].counts.tolist() == [0, 1, 0]


def test_yolo_detections_of_an_image_named_like_a_split(tmp_path):
    save(tmp_path / "train.txt", "0 0.5 0.5 0.2 0.2 0.9\n")
    save(tmp_path / "val.txt", "images/1.jpg\n")
    assert [image.name for image in read_detections(tmp_path).images] == ["train.jpg"]


@pytest.mark.parametrize("count", [17, 14])
def test_keypoints_come_to_the_truths_pixels_with_their_boxes(tmp_path, count):
    truth = load_dataset(files.coco(tmp_path / "set"))
    save(tmp_path / "yolo" / f"{files.NAMES[0]}.txt", "0 0.5 0.5 0.2 0.4" + " 0.5 0.4 0.75" * count + " 0.25")
    halved = {
        "images": [{"id": 1, "file_name": f"{files.NAMES[0]}.jpg", "width": 100, "height": 50}],
        "annotations": [
            {"image_id": 1, "category_id": 7, "bbox": [40, 15, 20, 20], "score": 0.25}
            | {"keypoints": [50, 20, 0.75] * count}
        ],
    }
    for path in (tmp_path / "yolo", save(tmp_path / "found.json", halved)):
        flat = align_to_truth(truth, [read_detections(path)])[1].detections[0].flat
        np.testing.assert_allclose(flat.boxes, [[80, 30, 120, 70]], atol=1e-4)
        np.testing.assert_allclose(flat.extras["keypoints"], [[[100, 40, 0.75]] * count], atol=1e-4)
        assert flat.scores.tolist() == [0.25]


@pytest.mark.parametrize("corners", [True, False])
def test_corners_in_place_of_width_and_height_are_noticed(tmp_path, corners):
    truth = load_dataset(files.coco(tmp_path / "set"))
    boxes = [[x, 50, x + 20, 90] if corners else [x, 50, 20, 40] for x in range(0, 180, 20)]
    rows = [{"image_id": truth.images[0].id, "category_id": 7, "bbox": box, "score": 0.5} for box in boxes]
    _, aligned = align_to_truth(truth, [read_detections(save(tmp_path / "found.json", rows))])
    assert ("detections_outside" in [problem.kind for problem in aligned.problems]) == corners


def test_yolo_rows_in_pixels_are_not_taken_for_mot(tmp_path):
    save(tmp_path / "a.txt", "1 10 20 50 80 0.9\n")
    with pytest.raises(InputError, match=r"a\.txt:1: YOLO coordinates are shares"):
        read_detections(tmp_path)
