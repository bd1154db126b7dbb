from dataclasses import replace

import numpy as np
import pytest
import torch
from ablate_trainers.dense.training import loader_for
from ablate_trainers.pipeline.augment import jitter, keeps_objects_whole, min_iou_crop, visibility_crop
from ablate_trainers.pipeline.loader import NO_HEADS
from ablate_trainers.pipeline.sample import Sample, area, clip
from trainings import resolved

from ablate.boxes.detections import Detections
from ablate.boxes.resize import fitted_sizes, paste, resize
from ablate.data.pixels import read_image
from ablate.protocol import Job, Rank

CPU = torch.device("cpu")


def loader(data, settings=None, **job):
    return loader_for(Job(recipe=resolved(data, settings), data=data, **job))


def images_of(batches, epoch=0, threads=1):
    return torch.cat([batch.images for batch in batches.epoch(epoch, CPU, threads)])


def sample_with(boxes, size=(100, 100)):
    """Its pixels hold their own x and y, and so tell where a crop was taken."""
    x, y = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
    objects = Detections(boxes, labels=np.arange(len(boxes)), extras={"ignore": np.zeros(len(boxes), bool)})
    return Sample(np.dstack([x, y, x]).astype(np.uint8), objects, NO_HEADS)


def window_of(sample):
    return np.hstack([sample.pixels[0, 0, :2], sample.pixels[-1, -1, :2] + 1]).astype(int)


def blackout(sample, rng):
    sample.pixels[:] = 0
    return sample


@pytest.mark.parametrize("mode", ["keep_aspect", "stretch"])
def test_a_plain_training_image_has_the_pixels_that_inference_gives_it(data, mode):
    one = data.take(np.array([0]))
    canvas = np.empty((96, 96, 3), np.uint8)
    paste(resize(read_image(one.images[0].path), tuple(fitted_sizes((150, 100), (96, 96), mode).tolist())), canvas)
    batch = next(loader(one, {"input.flip": False, "input.size": 96, "input.resize": mode}).epoch(0, CPU))
    assert np.array_equal(batch.images[0], canvas)
    factors = (0.64, 0.64 if mode == "keep_aspect" else 0.96)
    np.testing.assert_allclose(batch.objects.boxes[0], one.truth[0].boxes * np.tile(factors, 2), atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"input.resize": "stretch", "input.size": 96},
        {"input.crop": "visibility"},
        {"input.tiles": [2, 2]},
        {"input.tiles": [3, 1], "input.crop": "visibility", "input.scales": [0.75, 1.5]},
    ],
    ids=str,
)
def test_boxes_follow_the_pixels(data, settings):
    batches = loader(data, settings)
    for epoch in range(4):
        for view in range(batches.views):
            sample = batches.sample(view, epoch, batches.settings.size)
            white, near_a_box = sample.pixels[..., 0] > 127, np.zeros(sample.pixels.shape[:2], bool)
            for x1, y1, x2, y2 in np.rint(sample.objects.boxes).astype(int).clip(0):
                assert white[y1 + 1 : max(y2 - 1, 0), x1 + 1 : max(x2 - 1, 0)].all()
                near_a_box[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
            assert (white & ~near_a_box)[1:-1, 1:-1].sum() == 0


def test_masks_and_heads_turn_with_their_image(data):
    batches, mirrored = loader(data, {"model.masks": True, "model.heads": "labels"}), set()
    for epoch in range(8):
        sample = batches.sample(0, epoch, (96, 64))
        box, head, mask = sample.objects.boxes[0], sample.heads.boxes[0], sample.objects.extras["mask"][0]
        is_mirrored = bool(box[0] > 48)  # the first block is painted on the left
        mirrored.add(is_mirrored)
        assert head[2 if is_mirrored else 0] == pytest.approx(box[2 if is_mirrored else 0])
        assert (mask[:, -5:] if is_mirrored else mask[:, :5]).all() and mask.mean() < 140
        np.testing.assert_allclose(sample.objects.extras["mask_frame"][0], box)
    assert mirrored == {False, True}


def test_batches_depend_on_seed_and_epoch_alone(data):
    settings = {"input.crop": "min_iou", "input.jitter": True}
    first = images_of(loader(data, settings))
    assert torch.equal(images_of(loader(data, settings), threads=3), first)
    assert not torch.equal(images_of(loader(data, settings), epoch=1), first)
    assert not torch.equal(images_of(loader(data, settings, seed=1)), first)


def test_ranks_share_out_the_batch_of_a_single_worker(data):
    settings = {"train.batch": 4, "input.jitter": True}
    whole = images_of(loader(data, settings))
    for index in (0, 1):
        assert torch.equal(images_of(loader(data, settings, rank=Rank(index=index, count=2))), whole[index::2])


def test_an_epoch_shows_every_tile_of_every_image(data):
    shown = images_of(loader(data, {"input.tiles": [2, 1], "input.flip": False, "train.batch": 3}))
    assert (len(shown), len(shown.unique(dim=0))) == (9, 8)


def test_multi_scale_training_draws_a_canvas_per_batch(data):
    batches = loader(data, {"input.scales": [0.5, 1.0]})
    shapes = {batch.images.shape[1:3] for epoch in range(5) for batch in batches.epoch(epoch, CPU)}
    assert shapes == {(32, 48), (64, 96)}


def test_the_target_chooses_full_or_visible_boxes(data):
    full, visible = (loader(data, {"input.target": kind}).sample(0, 0, (150, 100)) for kind in ("full", "visible"))
    np.testing.assert_allclose(full.objects.boxes[:, 3] - visible.objects.boxes[:, 3], 6.4 / 0.64, atol=1e-3)


def test_head_only_images_are_shown_only_when_heads_are_trained(data):
    mixed = replace(data, labelled=np.array([[True], [True], [False], [True]]))
    assert loader(mixed).views == 3
    batch = next(loader(mixed, {"model.heads": "labels", "train.batch": 4}).epoch(0, CPU))
    assert (batch.objects.labelled.sum(), batch.heads.labelled.sum()) == (3, 4)


def test_a_users_augmentation_is_applied(data):
    assert loader(data).sample(0, 0, (96, 64)).pixels.any()
    assert not loader(data, {"input.augment": f"{__name__}:blackout"}).sample(0, 0, (96, 64)).pixels.any()


def test_min_iou_crop_keeps_exactly_the_boxes_whose_centre_is_inside():
    boxes = np.array([[5, 5, 45, 60], [30, 40, 80, 95], [70, 10, 95, 30]])
    counts = set()
    for seed in range(60):
        crop = min_iou_crop(sample_with(boxes), np.random.default_rng(seed))
        window, centres = window_of(crop), (boxes[:, :2] + boxes[:, 2:]) / 2
        inside = ((centres > window[:2]) & (centres < window[2:])).all(axis=1)
        assert crop.objects.labels.tolist() == np.flatnonzero(inside).tolist()
        np.testing.assert_allclose(crop.objects.boxes + np.tile(window[:2], 2), clip(boxes[inside], window))
        counts.add(int(inside.sum()))
    assert counts == {1, 2, 3}


def test_of_two_crops_with_equal_iou_the_one_that_slices_the_person_is_refused():
    person, windows = np.array([[40, 20, 60, 80]]), np.array([[20, 10, 80, 90], [30, 50, 90, 80]])
    shared = area(clip(person, windows))
    assert (shared / (area(person) + area(windows) - shared)).tolist() == [0.25, 0.25]
    assert keeps_objects_whole(person, windows, (100, 100)).tolist() == [True, False]


def test_visibility_crop_turns_slivers_into_ignore_regions():
    corners = np.stack(np.meshgrid(np.arange(2, 95, 12), np.arange(2, 95, 12)), -1).reshape(-1, 2)
    boxes, ignored = np.hstack([corners, corners + 8]), 0
    for seed in range(40):
        crop = visibility_crop(sample_with(boxes), np.random.default_rng(seed))
        shares = area(clip(boxes, window_of(crop))) / 64
        assert crop.objects.extras["ignore"].tolist() == (shares[shares > 0] < 0.5).tolist()
        ignored += crop.objects.extras["ignore"].sum()
    assert ignored


def test_a_box_that_leaves_the_image_is_clipped_only_where_a_crop_cuts():
    crop = sample_with(np.array([[-10, 20, 60, 130]])).cropped(np.array([0, 10, 50, 100]))
    assert crop.objects.boxes.tolist() == [[-10, 10, 50, 120]]


def test_jitter_changes_colours_and_leaves_boxes():
    sample = sample_with(np.array([[5, 5, 45, 60]]))
    changed = jitter(sample, np.random.default_rng(0))
    assert 0 < np.abs(changed.pixels.astype(int) - sample.pixels).mean() < 40
    assert np.array_equal(changed.objects.boxes, sample.objects.boxes)
