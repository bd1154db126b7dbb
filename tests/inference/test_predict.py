"""The detector here reads pixels: each colour of red is one object. So every mapping of coordinates is put to work."""

import hashlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
from box_samples import dataset_of, jittered, labels_of

from ablate.boxes.detections import Detections
from ablate.boxes.overlap import iou_matrix
from ablate.boxes.seams import combine_tiles
from ablate.boxes.tiles import tile_windows
from ablate.data.dataset import Image
from ablate.errors import InputError
from ablate.inference.predict import predict_dataset, predict_images
from ablate.inference.suppress import suppress
from ablate.recipe import Input, Predict, Suppress

FRAME = (600, 400)
# Small, on the seams, wider than the strip, over a corner of four tiles, and across every column.
OBJECTS = np.array(
    [[20, 30, 60, 90], [280, 20, 320, 70], [335, 20, 400, 70], [150, 80, 450, 120], [180, 130, 430, 290],
     [10, 330, 590, 390], [500, 100, 560, 310], [30, 180, 90, 220]]
)  # fmt: skip


def painted(objects=OBJECTS, size=FRAME):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for number, (left, top, right, bottom) in enumerate(objects):
        pixels[top:bottom, left:right] = (130 + 10 * number, 255, 0)
    return pixels


def find_colours(canvases, settings):
    found = []
    for canvas in canvases:
        reds = np.where(canvas[..., 1] == 255, canvas[..., 0], 0)
        rectangles = np.array([cv2.boundingRect(np.uint8(reds == red)) for red in np.unique(reds[reds > 0])])
        rectangles = rectangles.reshape(-1, 4)
        found.append(Detections(np.hstack([rectangles[:, :2], rectangles[:, :2] + rectangles[:, 2:]])))
    return found


def assert_finds(found, objects, least):
    """Each object is found, and every candidate is a whole object."""
    overlaps = iou_matrix(found.boxes, objects)
    assert overlaps.max(axis=0).min() > least
    assert overlaps.max(axis=1).min() > least
    assert len(suppress(found, Suppress())) == len(objects)


@pytest.mark.parametrize("resize", ["keep_aspect", "stretch"])
@pytest.mark.parametrize("extra", [{}, {"flip": True}, {"scales": (0.75, 1, 1.5), "flip": True}])
def test_every_view_gives_boxes_in_the_images_pixels(resize, extra):
    settings = Predict(size=(640, 320), **extra)
    (found,) = predict_images(find_colours, [painted()], Input(resize=resize), settings)
    assert len(found) == len(OBJECTS) * len(settings.scales) * (1 + settings.flip)
    assert_finds(found, OBJECTS, 0.85)


@pytest.mark.parametrize("grid", [(2, 2), (3, 1), (1, 4), (4, 3)])
@pytest.mark.parametrize("overlap", [0, 0.05, 0.2, 0.5])
def test_tiles_lose_no_object_and_leave_no_piece(grid, overlap):
    settings = Predict(size=(608, 416), tiles=grid, tile_overlap=overlap, flip=grid == (2, 2))
    (found,) = predict_images(find_colours, [painted()], Input(), settings)
    assert_finds(found, OBJECTS, 0.85)


@pytest.mark.parametrize("seed", range(20))
def test_a_packed_shelf_survives_seams_and_an_inexact_detector(seed):
    rng = np.random.default_rng(seed)
    across, down = (np.cumsum(rng.uniform(25, 170, 24)) for _ in range(2))
    across, down = across[across < 1000], down[down < 800]
    shelf = np.array(
        [[across[i], down[j], across[i + 1], down[j + 1]] for i, j in np.ndindex(len(across) - 1, len(down) - 1)]
    )
    grid = tuple(rng.integers(2, 5, 2))
    windows, tiles = tile_windows((1000, 800), grid, 0.1), []
    for window in windows:
        seen = shelf.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        seen = np.repeat(seen[np.all(seen[:, 2:] - seen[:, :2] > 2, axis=1)], 3, axis=0)
        tiles.append(Detections(jittered(rng, seen, 0.02), rng.uniform(0.3, 1, len(seen))))
    assert_finds(combine_tiles(tiles, windows, grid[0], slack=2), shelf, 0.7)


@pytest.mark.parametrize(
    ("left", "right", "score"),
    [([60, 0, 100, 90], [100, 0, 140, 90], 0.1), ([70, 0, 110, 90], [92, 0, 132, 90], 0.9)],
    ids=["a weak candidate", "boxes drawn on past the edge"],
)
def test_neighbours_at_a_seam_are_not_joined(left, right, score):
    tiles = [Detections([left], [0.9]), Detections([right], [score])]
    assert combine_tiles(tiles, tile_windows((200, 100), (2, 1), 0), 2, slack=2).boxes[0].tolist() == left


def test_tiles_cover_every_pixel():
    covered = np.zeros((401, 599), bool)
    for left, top, right, bottom in tile_windows((599, 401), (7, 3), 0):
        covered[top:bottom, left:right] = True
    assert covered.all()


@pytest.mark.parametrize("extra", [{}, {"tiles": 2, "flip": True, "scales": (1, 0.5)}])
def test_a_data_set_gives_what_its_images_give(tmp_path, extra):
    pictures = [
        cv2.resize(painted(), size, interpolation=cv2.INTER_NEAREST) for size in [FRAME, (200, 500), (90, 70)] * 3
    ]
    images = []
    for index, pixels in enumerate(pictures):
        path = tmp_path / f"{index}.png"
        cv2.imwrite(str(path), pixels[..., ::-1])
        images.append(Image(path.name, str(path), *pixels.shape[1::-1], hashlib.sha256(path.read_bytes()).hexdigest()))
    data = replace(dataset_of([labels_of([])] * len(images)), images=tuple(images))
    settings = Predict(size=(416, 320), **extra)
    streamed = predict_images(find_colours, pictures, Input(), settings)
    for ours, theirs in zip(predict_dataset(find_colours, data, Input(), settings), streamed, strict=True):
        assert len(ours) >= len(OBJECTS)
        np.testing.assert_array_equal(ours.boxes, theirs.boxes)


def test_a_stream_is_read_lazily_and_may_reuse_its_buffer():
    def camera():
        buffer = np.zeros((320, 320, 3), np.uint8)
        for frame in range(12):
            buffer[:] = painted([[frame, 0, 50, 50]], (320, 320))
            yield buffer
        raise AssertionError("read too far ahead")

    stream = predict_images(find_colours, camera(), Input(), Predict(size=320))
    assert [next(stream).boxes[0, 0] for _ in range(5)] == [0, 1, 2, 3, 4]


def test_unusable_boxes_are_dropped_and_others_are_not_clipped():
    boxes = [[-8, 4, 80, 40], [0, 33, 9, 60], [5, 5, 5, 9], [0, 0, np.nan, 9], [0, 0, np.inf, 9], [1, 1, 9, 9]]
    given = Detections(boxes, [1, 1, 1, 1, 1, np.nan])
    (found,) = predict_images(lambda *_: [given], [np.zeros((64, 128, 3), np.uint8)], Input(), Predict(size=64))
    assert found.boxes.tolist() == [[-16, 8, 160, 80]]


def test_a_mirror_image_swaps_left_and_right_keypoints():
    points = np.zeros((1, 17, 3))
    points[0, 5] = (10, 20, 2)  # the left shoulder
    given = Detections([[0, 0, 30, 30]], extras={"keypoints": points})
    image = np.zeros((128, 128, 3), np.uint8)
    (found,) = predict_images(lambda *_: [given, given], [image], Input(), Predict(size=64, flip=True))
    assert found.extras["keypoints"][[0, 1], [5, 6]].tolist() == [[20, 40, 2], [108, 40, 2]]


@pytest.mark.parametrize("image", [np.zeros((9, 9)), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8), "a.jpg"])
def test_an_image_of_another_kind_is_refused(image):
    with pytest.raises(InputError, match="uint8 RGB"):
        list(predict_images(find_colours, [image], Input(), Predict(size=64)))
