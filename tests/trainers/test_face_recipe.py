from dataclasses import replace

import numpy as np
import pytest
import torch
from ablate_trainers.pipeline.loader import Loader
from ablate_trainers.settings import labelled_images
from ablate_trainers.two_stage.mining import Miner, mistakes, with_negatives
from ablate_trainers.two_stage.rois import JoinedFeatures
from ablate_trainers.two_stage.sampling import sample_rois
from ablate_trainers.two_stage.trainer import TwoStageTrainer
from trainings import SLIM, Recorder, random_boxes, resolved, same_weights

import ablate
from ablate.boxes.detections import Detections, DetectionSet
from ablate.boxes.overlap import iou_matrix
from ablate.data.detections_file import align_to_truth, read_detections, write_detections
from ablate.inference.suppress import suppress, suppress_all
from ablate.metrics.matches import match
from ablate.metrics.shapes import outlines, polygon_iou
from ablate.protocol import Device, Job
from ablate.recipe import Suppress

TRAINER = TwoStageTrainer()
MINING = {"train.hard_negatives": True}


def test_no_joined_stage_dominates_by_its_scale_and_each_is_read():
    features, rois = JoinedFeatures([4, 6, 8], [4, 8, 16], 8, 3), random_boxes(5, 60)[None]
    maps = [torch.randn(1, width, side, side) for width, side in ((4, 16), (6, 8), (8, 4))]
    plain = features(maps, [])(rois)
    for stage in range(3):
        torch.testing.assert_close(features([*maps[:stage], 100 * maps[stage], *maps[stage + 1 :]], [])(rois), plain)
        assert not torch.allclose(features([*maps[:stage], -maps[stage], *maps[stage + 1 :]], [])(rois), plain)


def test_a_mistake_fits_no_object_lies_in_no_ignore_region_and_is_of_a_labelled_class():
    truth = Detections([[0, 0, 20, 20], [40, 0, 90, 50]], extras={"ignore": np.array([False, True])})
    found = Detections([[1, 1, 20, 20], [0, 0, 9, 20], [50, 5, 60, 15], [0, 60, 9, 70], [20, 60, 29, 70]])
    wrong = mistakes(found.but(labels=[0, 0, 0, 0, 1]), truth, np.array([True, False]), 0.5)
    assert wrong.tolist() == [[0, 0, 9, 20], [0, 60, 9, 70]]


def test_mining_starts_the_second_round_and_keeps_confident_mistakes_in_the_images_own_pixels(data):
    recipe = resolved(data, MINING | {"input.size": [75, 50], "train.epochs": 4}, SLIM, TRAINER)
    miner, calls = Miner(recipe, Loader.for_job(Job(recipe=recipe, data=data), data)), []

    def detector(canvases, settings):
        calls.append(len(canvases))
        found = Detections([[60, 42, 70, 48], [60, 42, 70, 49], [10, 42, 20, 48]], [0.9, 0.8, 0.4])
        return [found[found.scores >= settings.min_score]] * len(canvases)

    added = [miner.loader_at(epoch, detector).data.truth.counts - data.truth.counts for epoch in range(4)]
    assert np.array_equal(added, np.outer([0, 0, 1, 1], np.ones(4))) and sum(calls) == len(data)
    assert miner.boxes[:, 0].tolist() == [[120, 84, 140, 96]] * 4


def test_each_hard_negative_moves_with_its_image_and_is_in_its_next_sample(data):
    recipe = resolved(data, {"input.size": [75, 50]}, SLIM, TRAINER)
    negatives = np.tile(np.float32([[120, 84, 140, 96], [0, 0, 0, 0]]), (len(data), 1, 1))
    loader, sides = Loader(with_negatives(data, negatives), recipe.input, 4), set()
    for epoch in range(3):
        truth = next(loader.epoch(epoch, torch.device("cpu"))).objects
        rois = sample_rois(random_boxes(4000, 50).view(4, -1, 4), torch.ones(4, 1000, dtype=torch.bool), truth, 8, 0.5)
        for boxes, background in zip(rois.boxes, rois.counted[..., 0] & ~rois.foreground, strict=True):
            (side,) = {(60, 42, 70, 48), (5, 42, 15, 48)} & set(map(tuple, boxes[background].tolist()))
            sides.add(side)
    assert len(sides) == 2  # as it is, and mirrored


def test_a_training_resumed_in_its_second_round_keeps_the_negatives_that_it_mined(data):
    recipe = resolved(data, MINING | {"train.epochs": 3, "train.hard_score": 0.01}, SLIM, TRAINER)
    job, handle = Job(recipe=recipe, data=data, device=Device(gpu=False)), Recorder()
    weights = TRAINER.train(job, handle)
    assert [each.arrays["model.miner.boxes"].any() for each in handle.checkpoints] == [False, True, True]
    assert same_weights(TRAINER.train(job, Recorder(handle.checkpoints[1])), weights)


def test_multi_scale_training_gives_a_landscape_image_the_sources_short_sides(data):
    settings = resolved(data, {"input.size": [960, 600], "input.scales": [0.8, 1, 1.25]}, SLIM, TRAINER).input
    loader = Loader(data, settings, 1)
    shapes = {batch.images.shape[1:3] for epoch in range(3) for batch in loader.epoch(epoch, torch.device("cpu"))}
    assert shapes == {(480, 768), (600, 960), (750, 1200)}
    assert [loader.sample(0, 0, shape[::-1]).size for shape in sorted(shapes)] == [(720, 480), (900, 600), (1125, 750)]


def test_a_difficulty_of_2_stays_and_2_5_becomes_an_ignore_region(data):
    flat = data.truth.flat.but()
    flat.extras["attributes"] = np.zeros((len(flat), 6), np.int8)
    # blur, expression, illumination, invalid, occlusion, pose
    flat.extras["attributes"][:4] = [[2, 0, 0, 0, 2, 0], [2, 1, 0, 0, 1, 0], [0, 1, 1, 0, 0, 1], [1, 0, 0, 0, 1, 1]]
    faces = replace(data, truth=replace(data.truth, flat=flat))
    learnt = labelled_images(faces, resolved(faces, {"input.max_difficulty": 2}).input)
    assert np.flatnonzero(learnt.truth.flat.extras["ignore"]).tolist() == [1, 2]
    assert not faces.truth.flat.extras["ignore"].any()
    assert resolved(data, {"input.max_difficulty": 2}) == resolved(data)  # no attributes: it enters no key


def test_an_inscribed_ellipse_is_upright_and_has_an_iou_of_a_quarter_pi_with_its_box():
    box = Detections([[10, 20, 50, 80]])
    shaped = suppress(box, Suppress(ellipse=True))
    np.testing.assert_allclose(shaped.extras["ellipse"], [[30, 20, np.pi / 2, 30, 50]])
    first, second = (outlines(DetectionSet.stack([each]), np.array([[100, 100]]))[0] for each in (shaped, box))
    assert polygon_iou(first, second) == pytest.approx(np.pi / 4, abs=1e-3)
    taller = suppress(box, Suppress(ellipse=(1.1, 1.5, -0.1))).extras["ellipse"]
    np.testing.assert_allclose(taller, [[45, 22, np.pi / 2, 30, 44]], rtol=1e-6)
    assert "ellipse" not in suppress(box, Suppress()).extras


def test_an_ellipse_follows_its_box_through_fusion_and_a_file(data, tmp_path):
    settings = Suppress(ellipse=(1.1, 1.5, -0.1))
    fused = ablate.fuse([suppress(Detections([box]), settings) for box in ([10, 20, 50, 80], [14, 20, 52, 90])])
    expected = suppress(Detections(fused.boxes), settings).extras["ellipse"]
    np.testing.assert_allclose(fused.extras["ellipse"], expected, rtol=1e-5)
    write_detections(tmp_path / "found.json", data.images[:1], data.classes, DetectionSet.stack([fused]))
    np.testing.assert_allclose(read_detections(tmp_path / "found.json").detections.flat.extras["ellipse"], expected)


def test_ellipses_fitted_on_some_of_fddb_raise_a_real_detectors_continuous_score_on_the_rest(shared_data):
    folder = shared_data / "outputs" / "fddb"
    truth, aligned = align_to_truth(
        ablate.load_dataset(folder / "ellipseList.txt"), [read_detections(folder / "predict.txt")]
    )
    found, shapes = aligned.detections[0], []
    for faces, boxes in ((truth.truth[image].boxes, found[image].boxes) for image in range(200) if found.counts[image]):
        best = boxes[iou_matrix(faces, boxes).argmax(axis=1)]
        sizes, shift = best[:, 2:] - best[:, :2], (faces - best)[:, 1::2].mean(axis=1)
        shapes += list(np.c_[(faces[:, 2:] - faces[:, :2]) / sizes, shift / sizes[:, 1]])

    def score(ellipse):
        rest, names = np.arange(200, 400), ["fddb_continuous"]
        shaped = suppress_all(found.take(rest), Suppress(method="none", min_score=0, ellipse=ellipse))
        return match(truth.take(rest), shaped, names).summary(names)[names[0]]

    fitted = tuple(np.median(shapes, axis=0).tolist())
    assert score(fitted) > score(None) + 0.05
