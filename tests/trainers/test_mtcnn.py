"""What defines MTCNN: a scan that equals its windows, stages that only remove, and each trained on the one before."""

import cv2
import numpy as np
import pytest
import torch
from ablate_trainers.mtcnn import examples as examples_module
from ablate_trainers.mtcnn.cascade import Cascade
from ablate_trainers.mtcnn.examples import Examples, label_windows, view_of
from ablate_trainers.mtcnn.networks import build_networks
from ablate_trainers.mtcnn.recipe import PASS_SCORES, MtcnnLoss, MtcnnModel, MtcnnRecipe
from ablate_trainers.mtcnn.trainer import MtcnnTrainer, window_for
from ablate_trainers.mtcnn.training import MAX_PROPOSALS, hardest_mean
from ablate_trainers.mtcnn.windows import Octaves, moved_by, reshaped
from ablate_trainers.pipeline.loader import Loader
from simulated import write_data

import ablate
from ablate.boxes.detections import Detections
from ablate.boxes.overlap import iou_matrix
from ablate.contract import CPU, Reports, TrainerContract
from ablate.errors import SettingError
from ablate.inference.predict import predict_dataset
from ablate.inference.suppress import suppress_all
from ablate.metrics.matches import match
from ablate.protocol import Handle, Job

TRAINER = MtcnnTrainer()


class TestMtcnn(TrainerContract):
    trainer = "mtcnn"
    settings = {  # noqa: RUF012
        "input.size": 96,
        "model.width": 0.125,
        "model.window": [8, 10],
        "train.epochs": 2,
        "train.batch": 256,
        "predict.pass_scores": [0, 0],
        "predict.max_candidates": 700,
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return ablate.load_dataset(write_data(tmp_path_factory.mktemp("mtcnn") / "data", train=3, val=0, test=0))


def job_for(data, **sections):
    recipe = MtcnnRecipe(**{"model": {"width": 0.125, "window": (8, 12)}, "train": {"epochs": 1}} | sections)
    return Job(recipe=TRAINER.resolve(recipe, data), data=data, device=CPU)


def untrained(window):
    torch.manual_seed(0)
    model = MtcnnModel(window=window, min_size=np.sqrt(np.prod(window)), width=0.125)
    return Cascade(list(build_networks(model, 2)), MtcnnRecipe(model=model))


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("window", [(12, 12), (8, 22), (16, 8)])
def test_the_scan_equals_the_first_network_on_each_window_cut_out(window):
    cascade, pixels = untrained(window), noise(37, 44)
    padded = np.pad(pixels, [(2, 2), (2, 2), (0, 0)], constant_values=114)
    corners = [(x, y) for y in range(0, 42 - window[1], 2) for x in range(0, 49 - window[0], 2)]
    cut = np.stack([padded[y : y + window[1], x : x + window[0]] for x, y in corners])
    with torch.no_grad():
        offsets, logits = (each.flatten(1) for each in cascade.networks[0].eval()(torch.from_numpy(cut)))
    finest, *_, coarsest = cascade.scan(Octaves(pixels))
    np.testing.assert_allclose(finest.scores, logits.sigmoid(), atol=1e-5)
    windows = np.hstack([corners, np.add(corners, window)]) - 2
    np.testing.assert_allclose(finest.boxes, windows + offsets.numpy() * np.tile(window, 2), atol=1e-3)
    assert (np.ptp(coarsest.boxes.reshape(-1, 2, 2), axis=1) >= (44, 37)).any(), "it reaches an object that fills it"


@pytest.mark.parametrize("shrink", [1, 2, 4])
def test_a_crop_is_the_area_average_of_its_box(shrink):
    pixels = noise(81, 67)
    box = np.array([[8, 12, 8 + 8 * shrink, 12 + 14 * shrink]])
    expected = cv2.resize(pixels[12 : box[0, 3], 8 : box[0, 2]], (8, 14), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(Octaves(pixels).crops(box, (8, 14))[0], expected.astype(int), atol=1)


def test_no_stage_adds_candidates_and_one_that_passes_nothing_ends_the_cascade():
    cascade, canvases = untrained((8, 12)), noise(48, 64)[None]
    settings = cascade.recipe.predict.but(min_score=0, pass_scores=(0, 0))
    first, second, third = (cascade(canvases, settings.but(stages=stages))[0] for stages in (1, 2, 3))
    assert len(first) >= len(second) >= len(third) > 0
    for earlier, later in ((first, second), (second, third)):
        assert (iou_matrix(later.boxes, earlier.boxes).max(axis=1) > 0.7).all()
    assert [len(cascade(canvases, settings.but(pass_scores=shut))[0]) for shut in ((1, 0), (0, 1))] == [0, 0]


def test_each_network_learns_from_what_the_finished_ones_before_it_let_through(data, monkeypatch):
    seen, epoch = [], Examples.epoch
    monkeypatch.setattr(Examples, "epoch", lambda examples, *given: note(examples) or epoch(examples, *given))

    def note(examples):
        seen.append((examples, examples.proposals[0], examples._proposed(0, np.random.default_rng(0))))

    job = job_for(data)
    cascade = TRAINER.load(job.recipe, data.classes, TRAINER.train(job, Handle()), CPU)
    assert [each.window for each, *_ in seen] == [(8, 12), (16, 24), (32, 48)]
    canvas = view_of(seen[0][0].views, 0).pixels[None]
    for stage, (examples, proposals, learnt) in enumerate(seen[1:], 1):
        settings = job.recipe.predict.but(stages=stage, min_score=PASS_SCORES[stage - 1], max_candidates=MAX_PROPOSALS)
        passed = cascade(canvas, settings)[0].boxes
        assert len(learnt) and np.allclose(proposals.boxes, passed, atol=1e-3)
        assert (iou_matrix(learnt, reshaped(passed, examples.window)).max(axis=1) > 0.999).all()


@pytest.mark.slow
def test_it_resumes_within_any_stage_and_between_two(data):
    for epochs in (3, 4):
        job = job_for(data, train={"epochs": epochs, "batch": 256, "averaging": "ema"})
        weights = TRAINER.train(job, reports := Reports(job))
        assert reports.steps == list(range(1, epochs + 1))
        for checkpoint in reports.checkpoints:
            np.testing.assert_equal(TRAINER.train(job, Reports(job, checkpoint)), weights)


def test_windows_are_positive_partial_background_or_ignored():
    truth = Detections([[0, 0, 10, 20], [100, 0, 200, 50]], None, [1, 0], {"ignore": [False, True]})
    shifts = np.array([1, 3, 5, 6, 120, 197])  # IoU 0.82, 0.54, 0.33, 0.25; then in the region, and mostly outside it
    windows = np.array([0.0, 0, 10, 20]) + shifts[:, None] * [1, 0, 1, 0]
    classes, offsets, has_box = label_windows(windows, (8, 16), truth, np.array([True, True, False]), MtcnnLoss())
    assert classes.tolist() == [[0, 1, -1], [-1] * 3, [-1] * 3, [0, 0, -1], [-1] * 3, [0, 0, -1]]
    assert has_box.tolist() == [True, True, False, False, False, False]
    np.testing.assert_allclose(moved_by(offsets, windows)[:2], truth.boxes[[0, 0]], atol=1e-5)


def test_the_offsets_of_a_mirrored_window_lead_to_the_object_in_its_pixels(data, monkeypatch):
    pixels = np.zeros((128, 160, 3), np.uint8)
    pixels[30:90, 60:100] = 255
    objects = Detections([[60, 30, 100, 90]], extras={"ignore": [False]})
    monkeypatch.setattr(examples_module, "view_of", lambda *_: examples_module.Sample(pixels, objects, objects))
    recipe = job_for(data).recipe
    examples = Examples(Loader(data, recipe.for_loop().input, 64), recipe, 2, (32, 48), [None])
    for seed in range(8):
        windows = examples.of_view(0, np.random.default_rng(seed))
        assert windows.has_box.any()
        for crop, offsets in zip(windows.pixels[windows.has_box], windows.offsets[windows.has_box], strict=True):
            x, y, width, height = cv2.boundingRect(np.uint8(crop[..., 0] > 127))
            expected = np.clip(offsets + np.array([0, 0, 1, 1]), 0, 1) * [32, 48, 32, 48]
            np.testing.assert_allclose([x, y, x + width, y + height], expected, atol=1)


def test_only_the_hardest_windows_that_have_a_class_are_learnt_from():
    logits = torch.tensor([[3.0], [-2], [0.5], [9], [-1], [2]], requires_grad=True)
    loss = hardest_mean(logits, torch.tensor([[1.0], [1], [0], [-1], [0], [0]]), 0.6)
    loss.backward()
    assert (logits.grad[:, 0] != 0).tolist() == [False, True, True, False, False, True]
    assert loss.item() == pytest.approx(np.log1p(np.exp([2, 0.5, 2])).mean())


def test_the_window_is_shaped_like_the_objects(data):
    assert [window_for(aspect) for aspect in (1, 2.5, 0.4, 30)] == [(12, 12), (8, 20), (20, 8), (8, 32)]
    assert job_for(data, model={}).recipe.model.window == window_for(1 / 0.45)


@pytest.mark.parametrize(("section", "key", "value"), [("loss", "box_iou", 0.9), ("model", "min_size", 900)])
def test_settings_that_cannot_work_are_refused(data, section, key, value):
    with pytest.raises(SettingError, match=f"{section}.{key}"):
        job_for(data, **{section: {key: value}})


@pytest.mark.slow
def test_it_learns_real_people_and_the_later_stages_improve_on_the_first(shared_data):
    people = ablate.load_dataset(shared_data / "pedestrians").split("train").take(np.arange(12))
    job = job_for(people, model={"width": 0.25}, train={"epochs": 8})
    detector, recipe = TRAINER.load(job.recipe, people.classes, TRAINER.train(job, Handle()), CPU), job.recipe

    def ap50(stages):
        found = predict_dataset(detector, people, recipe.input, recipe.predict.but(stages=stages))
        return match(people, suppress_all(found, recipe.suppress)).summary()["ap50"]

    assert ap50(3) > max(ap50(1), 0.6)
