"""Problems, groups, splits, several sources, and the refusals."""

import os
import shutil
import struct
import time
import zlib

import cv2
import label_files as files
import numpy as np
import pytest
from label_files import BOXES, photos, picture, problems_of, save
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ablate.data import facts
from ablate.data.checks import trainable
from ablate.data.coco_export import write_coco
from ablate.data.dataset import Category
from ablate.data.duplicates import near_duplicate_pairs
from ablate.data.groups import _components
from ablate.data.load import load_dataset
from ablate.data.sources import Source
from ablate.errors import InputError


def sides(dataset):
    return {image.name: image.split for image in dataset.images}


def test_bad_boxes_are_counted_and_listed_by_line(tmp_path):
    save(tmp_path / "a.jpg", picture(0))
    rows = ["10,10,20,20", "30,10,30,20", "300,10,320,20", "190,10,230,20", "10,10,20,20"]
    path = save(tmp_path / "boxes.csv", "Shop 4\n\n" + "".join(f"a.jpg,{row},can\n\n" for row in rows))
    dataset = load_dataset(path)
    assert dataset.truth.flat.boxes[:, 2].tolist() == [20, 230, 20]
    assert dataset.images[0].dropped_boxes == 2
    found = {problem.kind: (problem.file, problem.line) for problem in dataset.problems}
    lines = {"empty_box": 5, "box_outside": 7, "box_past_edge": 9, "duplicate_box": 11}
    assert found == {kind: (str(path), line) for kind, line in lines.items()}


def test_a_coco_problem_names_the_line_of_its_annotation(tmp_path):
    path = save(tmp_path / "all.json", files.coco_content(["a"], [[[1, 1, 9, 9], [1, 1, 9, 9], [777, 1, 777, 9]]]))
    dataset, lines = load_dataset(path), path.read_text().splitlines()
    starts = [number for number, line in enumerate(lines, 1) if '"image_id"' in line]
    assert problems_of(dataset, "duplicate_box")[0].line == starts[1] - 1
    assert problems_of(dataset, "empty_box")[0].line == starts[2] - 1


@pytest.mark.parametrize(
    ("name", "typo"),
    [("persn", True), ("preson", True), ("personddddaw", True), ("personnel_van", False), ("dog", False)],
)
def test_a_mistyped_class_becomes_an_ignore_region(tmp_path, name, typo):
    photos(tmp_path, 6)
    save(tmp_path / "p0.xml", files.voc_text("p0", BOXES[0], ["person", name]))
    dataset = load_dataset(tmp_path)
    assert len(dataset.classes) == 2 - typo
    assert dataset.truth[0].extras["ignore"].tolist() == [False, typo]
    assert [problem.line for problem in problems_of(dataset, "class_typo")] == [3] * typo
    assert len(load_dataset([Source(path=tmp_path, classes=("person", name))]).classes) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "".join(f"a.jpg,{x},50,9,9,can\n" for x in range(20, 30)), "a.csv:1: .*corners or width"),
        ("a.csv", "a.jpg,1,2,30,40,can\na.jpg,1,two,30,40,can\n", 'a.csv:2: "two" is not a number'),
        ("a.csv", "a.jpg,1,2,30,40,can\na.jpg,1,2,30,can\n", "a.csv:2: the first row has 6 columns"),
        ("a.csv", 'a.jpg,1,2,30,40,can\na.jpg,1,2,"1,030",40,can\n', "a.csv:2: .*decimals or thousands"),
        ("a.csv", "a.jpg;1;2;30;40;can\na.jpg;1;2;1.030;40;can\n", "a.csv:2: .*decimals or thousands"),
        ("a.csv", "a.jpg,1,2,30,40,,200,100\n", "a.csv:1: the class is blank"),
        ("a.csv", "photo,a,b,c,d,kind\na.jpg,1,2,30,40,can\n", "a.csv:1: cannot tell the columns"),
        ("a.csv", "a.jpg,1,2,30,40,café\n".encode("latin-1"), "a.csv:1: .*UTF-8"),
        ("a.csv", "a.jpg,1,2,30,40,can\n" * 100_001, "limit is 100,000"),
        ("a.json", '{"images": [], "x": ' + "[" * 100_000, "nested"),
        ("a.json", '{"images": [{"id": 1}, {"id": 1}]}', "id 1 is given twice"),
        ("a.json", '{"images": [{"id": 1}],\n"annotations": [{"image_id": 2, "category_id": 1}]}', "a.json:2: .*id 2"),
        ("data.yaml", "names: " + "[" * 5000, "nested more than 100"),
        ("gt.txt", "99999999999,1,5,5,9,9,1,1,1", "gt.txt:1: frames"),
        ("a.txt", "a.jpg\n3\n1 1 9 9 0 0 0 0 0 0\n", "a.txt:1: .*cut short"),
        ("a.pdf", "", "found no labels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_place_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load_dataset(save(tmp_path / name, content))


def test_spellings_of_a_class_are_one_class(tmp_path):
    names = ["café", "CAFÉ", "cafe\u0301", "\uff43afé.", "A", "a"]
    dataset = load_dataset(save(tmp_path / "a.csv", "".join(f"a.jpg,1,2,30,40,{name}\n" for name in names)))
    assert [dataset.classes[label].name for label in dataset.truth.flat.labels] == ["café"] * 4 + ["A", "a"]


def test_an_image_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    photos(tmp_path, 1)
    small = cv2.imencode(".png", picture(0))[1].tobytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 8_000) + small[24:29]
    save(tmp_path / "p0.jpg", small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with pytest.raises(InputError, match="at most 150,000,000 pixels"):
        load_dataset(tmp_path)


def test_a_second_load_reads_only_changed_images(tmp_path, monkeypatch):
    photos(tmp_path, 4)
    time.sleep(2 * facts.SETTLED_NS / 1e9)
    first = load_dataset(tmp_path)
    read, inspect = [], facts._inspect
    monkeypatch.setattr(facts, "_inspect", lambda path: read.append(path) or inspect(path))
    assert load_dataset(tmp_path).images == first.images
    assert not read
    path, before = tmp_path / "p2.jpg", (tmp_path / "p2.jpg").stat()
    save(path, path.read_bytes().replace(b"JFIF\0\1\1", b"JFIF\0\1\2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_dataset(tmp_path).images[2].digest != first.images[2].digest
    assert read == [str(path)]


def test_near_duplicates_are_found_among_many():
    rng = np.random.default_rng(0)
    originals = np.array([picture(seed, (32, 32))[..., 0] for seed in range(3000)])
    copies = np.clip(originals[:200] * 0.8 + 20 + rng.normal(0, 6, (200, 32, 32)), 0, 255).astype(np.uint8)
    blank = [bytes(1024)] * 2
    pairs = near_duplicate_pairs([one.tobytes() for one in (*originals, *copies)] + blank)
    assert pairs.tolist() == [[index, 3000 + index] for index in range(200)]


def test_leaks_across_the_users_splits_are_reported_and_kept(tmp_path):
    photos(tmp_path / "train", 4)
    photos(tmp_path / "val", 3, first=4)
    shutil.copy(tmp_path / "train" / "p0.jpg", tmp_path / "val" / "p4.jpg")
    save(tmp_path / "val" / "p5.jpg", cv2.convertScaleAbs(picture(1), alpha=0.9))
    dataset = load_dataset(tmp_path)
    assert [image.split for image in dataset.images] == ["train"] * 4 + ["val"] * 3
    found = [(problem.kind, problem.file[-10:]) for problem in dataset.problems]
    assert found == [("duplicate_across_splits", "val/p4.jpg"), ("near_duplicate_across_splits", "val/p5.jpg")]


def test_a_made_split_goes_by_group_and_never_moves_an_image(tmp_path):
    photos(tmp_path, 40)
    first = load_dataset(tmp_path)
    assert len(first.split("val")) == 8
    recorded = {image.digest: image.split for image in first.images}
    photos(tmp_path, 20, first=40)
    for image in first.images[:20]:
        save(tmp_path / f"again_{image.name}", cv2.convertScaleAbs(cv2.imread(image.path), beta=4))
        shutil.copy(tmp_path / "p0.xml", tmp_path / f"again_{image.name[:-4]}.xml")
    second = sides(load_dataset(tmp_path, recorded=recorded))
    assert second.items() >= sides(first).items()
    assert all(second[f"again_{image.name}"] == image.split for image in first.images[:20])
    assert list(second.values()).count("val") == 16


def test_a_new_source_moves_nothing_and_a_train_source_stays_whole(tmp_path):
    photos(tmp_path / "old" / "train", 10)
    old, new = Source(path=tmp_path / "old"), Source(path=photos(tmp_path / "new", 10, first=10))
    first = load_dataset([old])
    second = load_dataset([old, new], recorded={image.digest: image.split for image in first.images})
    assert sides(second).items() >= sides(first).items()
    assert (len(first.split("val")), len(second.split("val"))) == (2, 4)
    pinned = load_dataset([old.model_copy(update={"split": "train"}), new])
    assert [image.split for image in pinned.images[:10]] == ["train"] * 10


def test_a_record_does_not_override_the_users_split(tmp_path):
    photos(tmp_path / "train", 3)
    photos(tmp_path / "val", 2, first=3)
    first = load_dataset(tmp_path)
    assert sides(load_dataset(tmp_path, recorded={image.digest: "val" for image in first.images})) == sides(first)


@pytest.mark.parametrize("pattern", ["p?", r"p(\d)"])
def test_a_pattern_names_groups_and_cameras(tmp_path, pattern):
    dataset = load_dataset([Source(path=photos(tmp_path, 50, first=10), group=pattern, camera=pattern)])
    assert np.bincount(dataset.group_ids).tolist() == [10] * 5
    assert len({image.camera for image in dataset.split("val").images}) == 1
    assert len(dataset.split("val")) == 10
    with pytest.raises(InputError, match="matches no image path"):
        load_dataset([Source(path=tmp_path, group="C?_P??")])


def test_a_fixed_camera_is_split_in_blocks_of_time(tmp_path):
    photos(tmp_path, 30)
    for frame in range(30):
        save(tmp_path / f"p{frame}.jpg", cv2.circle(picture(0), (6 * frame, 50), 3, (0, 0, 0), -1))
    held = sorted(int(image.name[1:-4]) for image in load_dataset(tmp_path).split("val").images)
    assert len(held) == 6
    assert len({frame // 3 for frame in held}) == 2


def test_sources_share_classes_by_name_and_label_only_their_own(tmp_path):
    files.yolo(tmp_path / "door")
    for seed in range(5):
        photos(tmp_path / "till", 1, first=10 + seed)
        save(tmp_path / "till" / f"p{10 + seed}.xml", files.voc_text(f"p{10 + seed}", BOXES[0], ["bag", "person"]))
    photos(tmp_path / "heads", 2, first=20)
    door, till = (Source(path=tmp_path / name, camera=name) for name in ("door", "till"))
    dataset = load_dataset([door, till, Source(path=tmp_path / "heads", role="heads")])
    assert dataset.classes == (Category(0, "person"), Category(1, "bag"))
    assert dataset.labelled.tolist() == [[True, False]] * 3 + [[True, True]] * 5 + [[False, False]] * 2
    assert dataset.truth[3].labels.tolist() == [1, 0]
    assert dataset.heads.counts.tolist() == [0] * 8 + [2, 2]
    assert dataset.heads_labelled.tolist() == [False] * 8 + [True] * 2
    assert [image.split for image in dataset.images[8:]] == ["train"] * 2
    assert "till" in {image.camera for image in dataset.split("val").images}

    write_coco(dataset, tmp_path / "copy")
    copy = load_dataset(tmp_path / "copy").truth.flat
    regions = copy[copy.extras["ignore"]]
    assert (regions.boxes.tolist(), regions.labels.tolist()) == ([[0, 0, 200, 100]] * 3, [1] * 3)

    both, bags = door.model_copy(update={"classes": ("person", "bag")}), till.model_copy(update={"classes": ("bag",)})
    dataset = load_dataset([both, bags])
    assert dataset.labelled.tolist() == [[True, True]] * 3 + [[False, True]] * 5
    assert [image.dropped_boxes for image in dataset.images[3:]] == [1] * 5
    with pytest.raises(InputError, match='Did you mean "person"'):
        load_dataset([Source(path=tmp_path / "till", classes=("persons", "bag"))])


def test_trainable_leaves_out_missing_images_and_says_so(tmp_path):
    photos(tmp_path / "train", 4)
    photos(tmp_path / "val", 2, first=4)
    (tmp_path / "train" / "p0.jpg").unlink()
    dataset = trainable(load_dataset(tmp_path))
    assert len(dataset) == 5
    assert "1 image" in problems_of(dataset, "images_left_out")[0].message
    for name in ("p1.jpg", "p2.jpg"):
        (tmp_path / "train" / name).unlink()
    with pytest.raises(InputError, match="3 of 4 train images are missing"):
        trainable(load_dataset(tmp_path))


def test_trainable_refuses_a_study_that_could_not_be_trusted(tmp_path):
    photos(tmp_path / "val", 5)
    with pytest.raises(InputError, match="no train boxes"):
        trainable(load_dataset(tmp_path))
    with pytest.raises(InputError, match="one group"):
        trainable(load_dataset([Source(path=tmp_path, split="auto", group="all")]))
    photos(tmp_path / "train", 5)
    with pytest.raises(InputError, match="5 of 5 val images are also in train"):
        trainable(load_dataset(tmp_path))
    assert not problems_of(trainable(load_dataset([Source(path=tmp_path, split="auto")])), "duplicate_across_splits")


@pytest.mark.parametrize("links", [0, 1, 40, 150, 300, 1000])
def test_linked_images_form_the_components_that_scipy_finds(links):
    ends = np.random.default_rng(links).integers(300, size=(links, 2))
    expected = connected_components(coo_array((np.ones(links), tuple(ends.T)), (300, 300)), directed=False)[1]
    assert _components(300, ends.tolist()).tolist() == expected.tolist()
