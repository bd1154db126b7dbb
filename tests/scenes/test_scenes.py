import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from ablate.data.scenes import folder as folder_module
from ablate.data.scenes.clip import Clip
from ablate.data.scenes.folder import SceneSettings, scenes_folder, write_scenes
from ablate.data.scenes.skeleton import INDEX
from ablate.errors import InputError

SPLITS = ("train", "val", "test")
TINY = SceneSettings(train_clips=1, val_clips=1, test_clips=1, frames_per_clip=1)
WIDTH, HEIGHT = TINY.size

# pycocotools' decoder warns on every call under NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture(scope="module")
def folder():
    return scenes_folder(SceneSettings(train_clips=20, val_clips=1, test_clips=1))


@pytest.fixture(scope="module")
def frames(folder):
    """The training annotations, image by image."""
    return list(COCO(folder / "annotations/train.json").imgToAnns.values())


@pytest.fixture(scope="module")
def people(frames):
    return [person for frame in frames for person in frame if not person["iscrowd"]]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def holds(outer, inner):
    return all(outer[k] <= inner[k] and inner[k] + inner[k + 2] <= outer[k] + outer[k + 2] for k in (0, 1))


def iou(first, second):
    return coco_mask.iou(np.array(first, float), np.array(second, float), [0] * len(second))


def test_the_folder_is_coco_and_no_id_crosses_a_split(folder):
    documents = [json.loads((folder / f"annotations/{split}.json").read_text()) for split in SPLITS]
    images = [image for document in documents for image in document["images"]]
    annotations = [annotation for document in documents for annotation in document["annotations"]]
    assert [len(document["images"]) for document in documents] == [40, 2, 2]
    assert [annotation["id"] for annotation in annotations] == list(range(1, len(annotations) + 1))
    assert len({image["id"] for image in images}) == len({(image["video_id"], image["frame_id"]) for image in images})
    assert len({image["video_id"] for image in images}) == 22
    video_of = {image["id"]: image["video_id"] for image in images}
    tracks = {(annotation["track_id"], video_of[annotation["image_id"]]) for annotation in annotations}
    assert len(tracks) == len(dict(tracks))
    assert len({(folder / "images" / image["file_name"]).read_bytes() for image in images}) == 44
    assert cv2.imread(str(folder / "images" / images[-1]["file_name"])).shape == (HEIGHT, WIDTH, 3)


def test_boxes_and_keypoints_agree_with_the_masks(frames):
    for frame in frames[:16]:
        masks = coco_mask.decode([person["segmentation"] for person in frame])
        assert masks.sum(axis=2).max() == 1
        for person, mask in zip(frame, np.moveaxis(masks, 2, 0), strict=True):
            assert coco_mask.encode(mask)["counts"].decode() == person["segmentation"]["counts"]
            assert person["area"] == mask.sum()
            assert person["vbox"] == list(cv2.boundingRect(np.ascontiguousarray(mask)))
            assert holds(person["bbox"], person["vbox"])
            assert holds(person["bbox"], person["hbox"])
            assert person["visibility"] < 1 or person["vbox"] == person["bbox"]
            points = np.reshape(person["keypoints"], (17, 3))
            assert person["num_keypoints"] == np.count_nonzero(points[:, 2])
            assert not points[points[:, 2] == 0].any()
            assert all(holds(person["bbox"], (x, y, 0, 0)) for x, y, flag in points if flag)
            assert all(mask[int(y), int(x)] for x, y, flag in points if flag == 2)
            x, y, width, height = person["hbox"]
            assert person["head_ignore"] or mask[max(y, 0) : y + height, max(x, 0) : x + width].any()


def test_masks_cover_the_pixels_that_people_change():
    clip = Clip(np.random.default_rng(3), TINY.size)
    before = clip.frame(1)
    assert len(before.people) > 8
    for person in list(before.people)[:6]:
        clip.looks.colours[person] = 0
        dark = clip.frame(1).pixels
        clip.looks.colours[person] = 255
        change = cv2.absdiff(clip.frame(1).pixels, dark).max(axis=2)
        mask = np.ascontiguousarray(coco_mask.decode(before.people[person]["segmentation"]))
        assert change[mask > 0].min() > 20
        assert cv2.dilate(mask, np.ones((3, 3)))[change > 140].all()


def test_left_is_the_persons_own_left(people):
    points = np.array([person["keypoints"] for person in people]).reshape(-1, 17, 3)
    points = points[points[..., 2].all(axis=1)]
    facing_us = (points[:, [INDEX["left_eye"], INDEX["right_eye"]], 2] == 2).all(axis=1)
    left_is_on_our_right = points[:, INDEX["left_shoulder"], 0] > points[:, INDEX["right_shoulder"], 0]
    assert facing_us.sum() > 50
    assert left_is_on_our_right[facing_us].all()
    assert (points[~left_is_on_our_right, INDEX["nose"], 2] == 1).mean() > 0.8


def test_scenes_are_crowded_and_in_perspective(frames, people):
    heights = np.array([person["bbox"][3] for person in people])
    assert 12 < len(people) / len(frames) < 20
    assert np.percentile(heights, 5) < 30
    assert np.percentile(heights, 95) > 90
    feet = [person["bbox"][1] + person["bbox"][3] for person in people]
    assert np.corrcoef(feet, heights)[0, 1] > 0.85
    assert 0.04 < np.mean([not holds((0, 0, WIDTH, HEIGHT), person["bbox"]) for person in people]) < 0.2
    assert 0.1 < np.mean([iou([person["bbox"]], [person["vbox"]]) < 0.75 for person in people]) < 0.5
    ignored = [person for frame in frames for person in frame if person["iscrowd"]]
    assert 0.03 < len(ignored) / len(people) < 0.2
    assert max(person["visibility"] for person in ignored) <= 0.25 <= min(person["visibility"] for person in people)


def test_greedy_nms_loses_true_boxes_unless_its_threshold_is_high(frames, people):
    def lost(threshold):
        count = 0
        for frame in frames:
            boxes = [person["bbox"] for person in frame if not person["iscrowd"]]
            overlaps, kept = iou(boxes, boxes), []
            for index in range(len(boxes)):
                if (overlaps[index, kept] <= threshold).all():
                    kept.append(index)
            count += len(boxes) - len(kept)
        return count / len(people)

    assert lost(0.3) > 0.18
    assert 0.05 < lost(0.5) < 0.15
    assert lost(0.7) < 0.03


def test_tracks_are_continuous(tmp_path):
    write_scenes(tmp_path, TINY.but(frames_per_clip=10, frame_seconds=0.04))
    travelled = []
    for split in SPLITS:
        tracks = defaultdict(list)
        for person in json.loads((tmp_path / f"annotations/{split}.json").read_text())["annotations"]:
            tracks[person["track_id"]].append(person)
        for track in tracks.values():
            assert all(iou([one["bbox"]], [two["bbox"]]) > 0.5 for one, two in pairwise(track))
            assert len(track) == 10 or min(person["visibility"] for person in track) < 0.25
            travelled.append(abs(track[-1]["hbox"][0] - track[0]["hbox"][0]))
    assert max(travelled) > 8


def test_a_long_clip_stays_crowded():
    for seed in range(5):
        clip = Clip(np.random.default_rng(seed), TINY.size)
        assert len(clip.frame(3600).people) >= len(clip.crowd) / 2


def test_the_seed_decides_every_byte_and_more_clips_change_no_others(tmp_path, folder):
    for name, settings in {"first": TINY, "again": TINY, "other": TINY.but(seed=1)}.items():
        write_scenes(tmp_path / name, settings)
    first, other = contents(tmp_path / "first"), contents(tmp_path / "other")
    assert first == contents(tmp_path / "again")
    assert all(first[path] != other[path] for path in first)
    assert all((folder / path).read_bytes() == first[path] for path in first if path.suffix == ".jpg")


@pytest.mark.parametrize("size", [(64, 192), (65, 601), (901, 193)])
def test_odd_sizes_give_whole_labels(size):
    frame = Clip(np.random.default_rng(0), size).frame(0)
    assert frame.pixels.shape == (size[1], size[0], 3)
    assert frame.people
    assert all(holds(person["bbox"], person["hbox"]) for person in frame.people.values())


def test_frames_too_low_for_far_heads_are_refused():
    with pytest.raises(ValueError, match="192"):
        SceneSettings(size=(160, 120))


def test_a_folder_in_use_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="new or empty folder"):
        write_scenes(tmp_path, TINY)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_cache_is_made_once_and_never_seen_half_made(monkeypatch, tmp_path):
    calls = []

    def fail_the_first_time(target, settings):
        calls.append(target)
        write_scenes(target, settings)
        if len(calls) == 1:
            (target / "annotations/test.json").unlink()
            raise KeyboardInterrupt

    monkeypatch.setenv("ABLATE_CACHE", str(tmp_path))
    monkeypatch.setattr(folder_module, "write_scenes", fail_the_first_time)
    with pytest.raises(KeyboardInterrupt):
        scenes_folder(TINY)
    with ThreadPoolExecutor(3) as pool:
        (made,) = set(pool.map(scenes_folder, [TINY] * 3))
    assert len(calls) == 2
    assert len(contents(made)) == 6
    assert scenes_folder(TINY.but(seed=1)) != made
