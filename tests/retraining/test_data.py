"""What counts as new, and where new images go."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from learning import picture, write_camera, write_fixed_camera

from ablate.data import arrivals
from ablate.data.arrivals import StillCopyingError, by_camera
from ablate.data.coco_export import write_coco
from ablate.data.gathering import Known, gather, gather_settled
from ablate.data.ledger import Ledger, label_keys, ledger_of
from ablate.data.load import load_dataset
from ablate.data.resplitting import resplit
from ablate.data.snapshot import read_snapshot, write_snapshot
from ablate.data.sources import Source
from ablate.errors import InputError
from ablate.store.keys import digest_data

NOTHING = Known((), (), Ledger(()))


def arrive(known, *sources):
    """(what was gathered, the data with its splits, and what a model trained on it would know)."""
    gathered = gather([each if isinstance(each, Source) else Source(path=each) for each in sources], known)
    data, _ = resplit(gathered, {})
    ledger = ledger_of(data, gathered.source_of.tolist()).after(known.ledger)
    return gathered, data, Known(gathered.sources, data.classes, ledger)


def numbers(data, split):
    return {int(image.id) % 500 for image in data.split(split).images}


def test_images_never_move_however_the_data_grows(tmp_path):
    rng, known, sides = np.random.default_rng(0), NOTHING, {}
    for _ in range(6):
        write_camera(tmp_path / f"camera{(camera := rng.integers(3))}", int(camera), rng.integers(0, 200, 25).tolist())
        _, data, known = arrive(known, tmp_path)
        assert all(sides.setdefault(image.digest, image.split) == image.split for image in data.images)
    for camera in {image.camera for image in data.images}:
        assert np.mean([image.split == "val" for image in data.images if image.camera == camera]) == pytest.approx(
            0.2, abs=0.05
        )


def test_held_out_images_and_their_like_stay_out_of_training_whatever_the_files_say(tmp_path):
    _, data, known = arrive(NOTHING, write_camera(tmp_path / "door", 0, range(40)))
    first, *others = sorted(numbers(data, "val"))
    (tmp_path / "door" / "images" / f"{first}.png").unlink()  # it is still remembered
    write_camera(tmp_path / "more", 0, [*others, 100, 101])
    write_camera(tmp_path / "more", 0, [first, *others], retouched=True)
    _, later, _ = arrive(known, Source(path=tmp_path / "more", split="train"))
    assert {image.id for image in later.split("train").images} == {*map(str, [*numbers(data, "train"), 100, 101])}
    assert numbers(later, "val") == set(others)


def test_a_fixed_camera_goes_on_learning(tmp_path):
    _, _, known = arrive(NOTHING, write_camera(tmp_path / "till", 1, range(70)))
    _, data, known = arrive(known, write_fixed_camera(tmp_path / "door", range(60)))
    assert sum(image.camera == "door" for image in data.split("val").images) == 12
    gathered, data, _ = arrive(known, write_fixed_camera(tmp_path / "door", range(60, 120)))
    assert len(numbers(data, "train") & set(range(70, 120))) > 25
    assert any("look alike" in note for note in resplit(gathered, {})[1])


def test_moving_renaming_and_converting_change_nothing(tmp_path):
    door = Source(path=write_camera(tmp_path / "door", 0, range(30)), group=r"/(\d)")
    _, data, known = arrive(NOTHING, door)
    write_coco(data, tmp_path / "copy")
    for file in (tmp_path / "copy" / "annotations").iterdir():
        content = json.loads(file.read_text())
        file.write_text(json.dumps(content | {"annotations": content["annotations"][::-1]}))
    shutil.rmtree(tmp_path / "door")
    gathered, _, _ = arrive(known, tmp_path / "copy")
    assert gathered.changes == {}
    assert (gathered.sources[0].group, {image.camera for image in gathered.data.images}) == (door.group, {"door"})


def test_the_given_labels_replace_older_ones_but_only_of_their_own_classes(tmp_path):
    _, _, known = arrive(NOTHING, write_camera(tmp_path / "door", 0, range(20)))
    fixes = write_camera(tmp_path / "fixes", 0, range(3), scrambled=[0])
    gathered, _, _ = arrive(known, fixes)
    assert (len(gathered.data), gathered.changes) == (20, {"door": {"new": 0, "corrected": 1}})
    (fixes / "labels.json").write_text((fixes / "labels.json").read_text().replace("person", "bag"))
    assert arrive(known, fixes)[1].labelled.sum(axis=0).tolist() == [20, 3]


def test_every_kind_of_correction_changes_just_its_image(tmp_path):
    data = load_dataset(write_camera(tmp_path, 0, range(10)))
    flat, first = data.truth.flat, np.arange(len(data.truth.flat)) == 0
    hidden = flat.but()
    hidden.extras["ignore"] = first
    corrected = [
        replace(data.truth, flat=flat.but(boxes=flat.boxes + first[:, None] * [0, 0, 0.5, 0])),
        replace(data.truth, flat=flat.but(labels=-first.astype(int))),
        replace(data.truth, flat=hidden),
        data.truth.where(~first),
    ]
    for truth in corrected:
        assert (np.array(label_keys(replace(data, truth=truth))) != label_keys(data)).tolist() == [True] + [False] * 9


def test_a_folder_of_cameras_is_told_from_one_data_set(tmp_path):
    for name in ("door", "till"):
        write_camera(tmp_path / "cameras" / name, 0, range(2))
        write_camera(tmp_path / "split" / {"door": "train", "till": "valid"}[name], 0, range(2))
    (tmp_path / "cameras" / "README.txt").touch()
    shutil.copytree(tmp_path / "cameras/door/images", tmp_path / "cameras/unlabelled")
    found = {
        name: [root.name for root in by_camera(Source(path=tmp_path / name)).values()]
        for name in ("cameras", "split", "cameras/door")
    }
    assert found == {"cameras": ["door", "till"], "split": ["split"], "cameras/door": ["door"]}


def test_half_copied_images_and_missing_yolo_labels_are_not_learnt(tmp_path):
    def add(number, label=True):
        cv2.imwrite(str(tmp_path / "images" / f"{number}.jpg"), picture(0, number))
        if label:
            (tmp_path / "labels" / f"{number}.txt").write_text("0 0.5 0.5 0.2 0.2\n")

    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for number in range(20):
        add(number, label=number > 0)
    studied = load_dataset(tmp_path)  # a study takes the one with no label file for background
    known = Known((Source(path=tmp_path),), studied.classes, ledger_of(studied, [0] * 20))
    add(20, label=False)
    add(21)
    (cut := tmp_path / "images" / "21.jpg").write_bytes(cut.read_bytes()[:900])
    gathered = gather(known.sources, known)
    assert (gathered.changes, len(gathered.data)) == ({}, 20)
    add(20)
    assert gather(known.sources, known).changes == {tmp_path.name: {"new": 1, "corrected": 0}}


def test_reading_waits_for_a_copy_to_end(tmp_path, monkeypatch):
    sources = [Source(path=write_camera(tmp_path, 0, range(10)))]
    whole = (file := tmp_path / "labels.json").read_bytes()
    (late := tmp_path / "images" / "9.png").rename(aside := tmp_path / "images" / ".9.png")
    file.write_bytes(whole[:500])

    def settled(*steps, each_wait=lambda: None):
        """The copy makes one step during each wait."""
        steps = iter(steps)
        monkeypatch.setattr(arrivals.time, "sleep", lambda _: next(steps, each_wait)())
        return gather_settled(sources, NOTHING, 600, print)

    with pytest.raises(InputError, match=r"labels\.json"):  # it has stalled
        settled()
    steps = lambda: file.write_bytes(whole[:900]), lambda: file.write_bytes(whole), lambda: aside.rename(late)
    assert len(settled(*steps).data) == 10
    with pytest.raises(StillCopyingError, match=r"labels\.json"):
        settled(each_wait=lambda: file.write_bytes(file.read_bytes() + b" "))
    unlabelled = (tmp_path / "images" / f"live{number}.png" for number in range(99))
    assert len(settled(each_wait=lambda: shutil.copy(late, next(unlabelled))).data) == 10


@pytest.mark.parametrize("name", ["pedestrians", "pose", "formats/crowdhuman_odgt"])
def test_a_snapshot_keeps_masks_keypoints_and_heads(shared_data, tmp_path, name):
    data = load_dataset(shared_data / name)
    write_snapshot(data, path := tmp_path / "a.snapshot.npz")
    back = read_snapshot(path)
    assert (digest_data(back), back.images, back.classes) == (digest_data(data), data.images, data.classes)
    assert label_keys(back) == label_keys(data)
