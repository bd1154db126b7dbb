"""Data in a real S3 server, against the same files in a folder."""

import json
import shutil
import uuid
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from command_line import ablate
from local_stack.s3_server import BUCKET
from simulated import write_data

from ablate import s3 as our_s3
from ablate.data.load import load_dataset
from ablate.data.pixels import read_image
from ablate.data.remote import check_access, on_this_machine
from ablate.data.sources import Source
from ablate.errors import InputError

pytestmark = pytest.mark.cluster


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Switches to the cache of the node with this name."""

    def switch(name):
        monkeypatch.setenv("ABLATE_CACHE", str(tmp_path / name))
        return tmp_path / name

    switch("driver")
    return switch


@pytest.fixture
def downloads(s3):
    keys = []
    our_s3.client().meta.events.register(
        "provide-client-params.s3.GetObject", lambda params, **_: keys.append(params["Key"])
    )
    return keys


@pytest.fixture
def data(s3, node, tmp_path):
    """A folder, and the prefix of its copy in the bucket."""
    folder, prefix = write_data(tmp_path / "data", 4, 3, 2), f"{uuid.uuid4().hex}/shop é"
    s3.upload(folder, prefix)
    return folder, prefix


def address(prefix):
    return f"s3://{BUCKET}/{prefix}"


def assert_same(ours, expected):
    assert [replace(image, path="") for image in ours.images] == [replace(image, path="") for image in expected.images]
    np.testing.assert_array_equal(ours.truth.flat.boxes, expected.truth.flat.boxes)
    for image, other in zip(ours.images, expected.images, strict=True):
        np.testing.assert_array_equal(read_image(image.path), read_image(other.path))


@pytest.mark.parametrize("inner", ["", "/", "/annotations", "/annotations/val.json"])
def test_it_reads_as_the_folder_does(data, inner):
    folder, prefix = data
    ours, expected = ([Source(path=f"{root}{inner}", camera="(door|till)/")] for root in (address(prefix), folder))
    assert_same(load_dataset(ours), load_dataset(expected))


def test_only_what_changed_is_downloaded(s3, data, downloads):
    folder, prefix = data
    before = load_dataset(address(prefix))
    assert len(downloads) == 9 + 3
    downloads.clear()
    assert_same(load_dataset(address(prefix)), before)
    assert_same(load_dataset(s3.upload(folder, f"{prefix} copied")), before)
    assert downloads == []

    first = folder / "images/door/00000.png"
    old_pixels = read_image(first)
    cv2.imwrite(str(first), 255 - old_pixels)
    (folder / "annotations/test.json").unlink()
    s3.client().delete_object(Bucket=BUCKET, Key=f"{prefix}/annotations/test.json")
    s3.upload(folder, prefix)
    assert_same(load_dataset(address(prefix)), load_dataset(folder))
    assert downloads == [f"{prefix}/images/door/00000.png"]
    in_use = next(image for image in before.images if image.name.endswith("00000.png"))
    np.testing.assert_array_equal(read_image(in_use.path), old_pixels)


def test_another_node_fills_its_own_cache_once(data, node, downloads, tmp_path):
    folder, prefix = data
    loaded = load_dataset(address(prefix))
    shutil.rmtree(tmp_path / "driver")
    cache = node("worker")
    downloads.clear()
    here = on_this_machine(loaded)
    assert all(Path(image.path).is_relative_to(cache) and Path(image.path).is_file() for image in here.images)
    assert_same(loaded, load_dataset(folder))
    assert len(downloads) == len(loaded)
    Path(here.images[0].path).write_bytes(b"")  # as a power cut may leave it
    assert_same(loaded, load_dataset(folder))


@pytest.mark.parametrize("removed", [False, True])
def test_a_node_never_gets_other_pixels_than_the_driver_saw(s3, data, node, removed):
    _, prefix = data
    image = load_dataset(address(prefix)).images[0]
    key = f"{prefix}/images/{image.name}"
    if removed:
        s3.client().delete_object(Bucket=BUCKET, Key=key)
    else:
        s3.client().put_object(Bucket=BUCKET, Key=key, Body=bytes(Path(image.path).stat().st_size))
    node("worker")
    for use in (read_image, check_access):
        with pytest.raises(InputError, match=f"{address(key)} was changed or removed"):
            use(image.path)


def test_frames_of_a_video_reach_another_node(s3, node, tmp_path):
    clip = tmp_path / "clips" / "walk"
    (clip / "gt").mkdir(parents=True)
    video = cv2.VideoWriter(str(clip / "walk.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 48))
    for frame in range(3):
        video.write(np.full((48, 64, 3), 80 * frame, np.uint8))
    video.release()
    (clip / "gt/gt.txt").write_text("".join(f"{frame},1,4,4,10,20,1,1,1\n" for frame in (1, 2, 3)))
    loaded = load_dataset(s3.upload(clip, f"{uuid.uuid4().hex}/walk"))
    shutil.rmtree(tmp_path / "driver")
    node("worker")
    assert [read_image(image.path).mean() for image in loaded.images] == pytest.approx([0, 80, 160], abs=3)


def test_what_no_reader_opens_is_not_downloaded(s3, data, downloads):
    folder, prefix = data
    for name in ("/.hidden/a.json", "/backup.zip", "-sibling/b.json"):
        s3.client().put_object(Bucket=BUCKET, Key=f"{prefix}-odd{name}", Body=b"{")
    assert_same(load_dataset(s3.upload(folder, f"{prefix}-odd")), load_dataset(folder))
    assert len(downloads) == 9 + 3


def test_messages_name_the_objects(s3, data, tmp_path):
    _, prefix = data
    s3.client().put_object(Bucket=BUCKET, Key=f"{prefix}/images/door/00000.png", Body=b"no picture")
    described, _ = ablate("data", address(prefix), "--json", cwd=tmp_path)
    files = {problem["kind"]: problem["file"] for problem in described["problems"]}
    assert files["unreadable_image"] == address(f"{prefix}/images/door/00000.png")
    assert "s3-" not in json.dumps(described["problems"])

    s3.client().put_object(Bucket=BUCKET, Key=f"{prefix}/annotations/val.json", Body=b'{"images": [{"id": 1,')
    with pytest.raises(InputError, match=f"^{address(prefix)}/annotations/val.json"):
        load_dataset(address(prefix))


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        (address("nothing"), "no data lies there"),
        ("s3://no-bucket/data", "NoSuchBucket"),
        (address("a/../b"), "no . or"),
    ],
)
def test_a_wrong_address_is_refused(s3, node, where, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(where)
