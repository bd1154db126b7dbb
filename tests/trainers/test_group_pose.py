import json
import shutil
from dataclasses import replace
from itertools import permutations

import cv2
import numpy as np
import pytest
import torch
from ablate_trainers.group_pose.attention import POINTS, DeformableAttention, GroupAttention
from ablate_trainers.group_pose.network import Network
from ablate_trainers.group_pose.objective import matched, pose_errors, set_losses
from ablate_trainers.group_pose.poses import Poses
from ablate_trainers.group_pose.recipe import PoseLoss
from ablate_trainers.group_pose.trainer import GroupPoseTrainer
from ablate_trainers.group_pose.training import loader_for, usual_pose
from ablate_trainers.pipeline.batch import Truth
from ablate_trainers.state import weights_of
from simulated import run_in_process, write_study
from torchvision import ops
from trainings import SMALL, random_boxes, resolved

import ablate
from ablate.analysis.convergence import pace
from ablate.api.shipping import ship
from ablate.boxes.detections import Detections, DetectionSet
from ablate.boxes.skeletons import SKELETONS
from ablate.contract import TrainerContract
from ablate.data.dataset import Category, Image
from ablate.data.scenes.folder import SceneSettings, write_scenes
from ablate.data.scenes.skeleton import KEYPOINTS
from ablate.deploy.drawn import Drawn
from ablate.deploy.sessions import OnnxDetector
from ablate.engine.export_check import check
from ablate.engine.runner import Runner
from ablate.engine.workspace import Workspace
from ablate.errors import ExportError, InputError, SettingError
from ablate.inference.predict import predict_dataset
from ablate.inference.suppress import suppress_all
from ablate.metrics.matches import match
from ablate.metrics.shapes import keypoint_similarity
from ablate.protocol import Device, DivergedError, Handle, Job
from ablate.study.shipping_settings import Export

TRAINER = GroupPoseTrainer()
SLIM = SMALL | {"model.people": 12, "model.decoder_layers": 1, "model.channels": 16, "model.strides": [8, 16]}
WEIGHTS = PoseLoss()


class TestContract(TrainerContract):
    trainer, settings = "group_pose", SLIM


def recipe_of(data, settings=None, base=SLIM):
    return resolved(data, settings, base, TRAINER)


@pytest.fixture(scope="module")
def posed(data):
    """The blocks, with a left shoulder in the top left corner of each, and a right ankle in the bottom right one."""
    flat = data.truth.flat.but()
    points = flat.extras["keypoints"] = np.zeros((len(flat), 17, 3), np.float32)
    points[:, 5, :2], points[:, 16, :2], points[:, [5, 16], 2] = flat.boxes[:, :2], flat.boxes[:, 2:], 2
    return replace(data, truth=DetectionSet(flat, data.truth.offsets))


def random_poses(count, seed, classes=2):
    boxes = random_boxes(count, seed=seed)[None] + torch.tensor([0, 0, 16, 16])
    points = boxes[:, :, None, :2] + torch.rand(1, count, 17, 2) * 20
    return Poses(torch.randn(1, count, classes), boxes, points, torch.randn(1, count, 17))


def truth_like(poses, labelled=None, ignore=None):
    count = poses.boxes.shape[1]
    labelled = torch.rand(count, 17) < 0.7 if labelled is None else labelled
    extras = {"keypoints": torch.cat([poses.points[0], labelled[..., None]], -1).numpy()}
    extras["ignore"] = np.zeros(count, bool) if ignore is None else np.array(ignore)
    return Truth.stack([Detections(poses.boxes[0], None, poses.logits[0].argmax(1), extras)], np.ones((1, 2), bool))


@pytest.mark.parametrize("group", ["person", "kind", "all"])
def test_grouped_attention_equals_torchs_full_attention_under_its_mask(group):
    people, kinds, width = 5, 18, 16
    ours, full = GroupAttention(width, 4, group), torch.nn.MultiheadAttention(width, 4, batch_first=True)
    parts = ours.query, ours.key, ours.value
    full.in_proj_weight.data, full.in_proj_bias.data = (
        torch.cat([getattr(part, name) for part in parts]) for name in ("weight", "bias")
    )
    full.out_proj = ours.output
    queries, places = torch.randn(2, 2, people, kinds, width)
    number = torch.arange(people * kinds)
    groups = {"person": number // kinds, "kind": number % kinds, "all": 0 * number}[group]
    normed = ours.norm(queries).flatten(1, 2)
    placed = normed + places.flatten(1, 2)
    expected, _ = full(placed, placed, normed, attn_mask=groups[:, None] != groups)
    torch.testing.assert_close(ours(queries, places).flatten(1, 2), expected)


@pytest.mark.parametrize(
    "within, across, own_person, own_kind, rest",
    [
        ("grouped", "grouped", True, True, True),  # in two steps
        ("grouped", "none", True, False, False),
        ("none", "grouped", False, True, False),
        ("none", "none", False, False, False),
        ("full", "none", True, True, True),
        ("none", "full", True, True, True),
    ],
)
def test_a_query_reaches_only_those_that_the_settings_let_it(posed, within, across, own_person, own_kind, rest):
    (layer,) = Network(recipe_of(posed, {"model.within": within, "model.across": across}).model, 2).decoder
    queries, levels = torch.randn(1, 3, 18, 16, requires_grad=True), [torch.randn(1, n, n, 16) for n in (16, 8)]
    (pull,) = torch.autograd.grad(layer(queries, random_poses(3, 0), levels)[0][0, 0, 0].square().sum(), queries)
    reached = pull[0].abs().sum(-1) > 0
    assert (reached[0, 1:] == own_person).all() and (reached[1:, 0] == own_kind).all()
    assert (reached[1:, 1:] == rest).all()


def test_deformable_attention_reads_each_level_at_the_querys_own_pixel():
    """Each cell holds its centre's x and y, so a bilinear sample gives back where it was taken."""
    attention, levels = DeformableAttention(4, 2, [8, 16]), []
    for stride in attention.strides:
        y, x = torch.meshgrid(*((torch.arange(side // stride) + 0.5) * stride for side in (96, 160)), indexing="ij")
        levels.append(torch.stack([x, y, x, y], -1).expand(3, -1, -1, -1))
    attention.value = attention.output = torch.nn.Identity()
    points = 30 + torch.rand(3, 7, 2) * torch.tensor([100, 36])
    read = attention(torch.randn(3, 7, 4), points, torch.full((3, 7, 2), 16.0), attention.read(levels))
    reach = torch.tensor([16 / (2 * POINTS) * (POINTS - 1) / 2, 0])  # the two heads look right and left
    torch.testing.assert_close(read, torch.cat([points + reach, points - reach], -1), atol=1e-3, rtol=0)


def test_the_oks_error_is_one_minus_the_metrics_similarity():
    found, truth = random_poses(4, 0), truth_like(random_poses(4, 0))
    ours = pose_errors(found, truth.boxes, truth.keypoints, WEIGHTS)["oks"][0] / WEIGHTS.oks_weight
    real = Detections(truth.boxes[0], extras={"keypoints": truth.keypoints[0], "area": ops.box_area(truth.boxes[0])})
    similarity = keypoint_similarity(Detections(found.boxes[0], extras={"keypoints": found.points[0]}), real)
    assert similarity.diagonal().min() > 0.01
    np.testing.assert_allclose(ours, 1 - similarity.diagonal(), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("people", [2, 4])
def test_no_other_matching_leaves_less_loss(seed, people):
    torch.manual_seed(seed)
    found, truth = random_poses(5, seed), truth_like(random_poses(people, seed + 10))
    owners = torch.arange(people)

    def loss(candidates, owners):
        targets = torch.zeros(5, 2).index_put((candidates, truth.labels[0, owners]), torch.tensor(1.0))
        errors = pose_errors(found.at(0, candidates), truth.boxes[0, owners], truth.keypoints[0, owners], WEIGHTS)
        classes = ops.sigmoid_focal_loss(found.logits[0], targets, reduction="sum")
        return float(WEIGHTS.class_weight * classes + sum(errors.values()).sum())

    least = min(loss(torch.tensor(candidates), owners) for candidates in permutations(range(5), len(owners)))
    _, candidates, chosen = matched(found, truth, WEIGHTS)
    assert sorted(chosen.tolist()) == sorted(owners.tolist()) and len(set(candidates.tolist())) == len(owners)
    assert loss(candidates, chosen) == pytest.approx(least, rel=1e-5)
    losses = set_losses(found, truth, WEIGHTS)
    assert float(sum(losses.values()) - losses["shown"]) == pytest.approx(least, rel=1e-5)


def test_the_loss_ignores_the_order_of_people_and_unlabelled_keypoints():
    found, people, labelled = random_poses(6, 0), random_poses(3, 1), torch.rand(3, 17) < 0.6
    labelled[1] = False
    order = torch.tensor([2, 0, 1])
    moved = people._replace(points=people.points + 50 * ~labelled[..., None])
    shuffled = truth_like(Poses(*(part[:, order] for part in moved)), labelled[order])
    torch.testing.assert_close(*(set_losses(found, each, WEIGHTS) for each in (truth_like(people, labelled), shuffled)))


def test_a_candidate_inside_an_ignore_region_is_not_background():
    found = random_poses(2, 0)._replace(logits=torch.ones(1, 2, 2, requires_grad=True))
    found.boxes[0] = torch.tensor([[0, 0, 20, 20], [50, 50, 70, 70]])
    losses = set_losses(found, truth_like(Poses(*(part[:, :1].detach() for part in found)), ignore=[True]), WEIGHTS)
    (pull,) = torch.autograd.grad(losses["classes"], found.logits)
    assert (pull[0] > 0).tolist() == [[False, True], [True, True]]  # the region hides the first class


def test_a_mirror_swaps_what_the_names_call_left_and_right():
    mirrored = [KEYPOINTS[index] for index in SKELETONS[17].mirrored]
    assert [name.replace("left", "?").replace("right", "left").replace("?", "right") for name in mirrored] == [
        *KEYPOINTS
    ]
    for skeleton in SKELETONS.values():
        bones, order = skeleton.bones, np.array(skeleton.mirrored)
        assert set(map(frozenset, order[bones])) == set(map(frozenset, bones))
        assert set(bones.ravel()) == set(order) and (skeleton.sigmas[order] == skeleton.sigmas).all()


@pytest.mark.parametrize("crop", ["none", "min_iou", "visibility"])
@pytest.mark.parametrize("resize", ["keep_aspect", "stretch"])
def test_keypoints_follow_their_boxes_through_every_augmentation(posed, crop, resize):
    settings = {"input.crop": crop, "input.resize": resize, "input.size": [80, 96], "input.scales": [0.75, 1.5]}
    loader, seen = loader_for(Job(recipe=recipe_of(posed, settings), data=posed)), []
    before = posed.truth.flat.extras["keypoints"].copy()
    for truth in (batch.objects for epoch in range(6) for batch in loader.epoch(epoch, torch.device("cpu"))):
        boxes, points = truth.boxes[truth.valid], truth.keypoints[truth.valid]
        for index, corner in {5: [0, 1], 16: [2, 3], 6: [2, 1], 15: [0, 3]}.items():  # the last two in a mirror
            labelled = points[:, index, 2] > 0
            torch.testing.assert_close(points[labelled, index, :2], boxes[labelled][:, corner], atol=1e-3, rtol=0)
        seen.append(points[..., 2] > 0)
    labelled = torch.cat(seen)
    assert labelled.any(0).nonzero().flatten().tolist() == [5, 6, 15, 16]
    assert (labelled.sum(1) < 2).any() == (crop != "none")  # what a crop cuts off is no longer labelled
    assert np.array_equal(posed.truth.flat.extras["keypoints"], before)


def test_the_usual_pose_counts_labelled_keypoints_only(posed):
    people = posed.truth.flat[np.arange(3)]
    people.extras["keypoints"][1:, 5] = 0
    expected = np.zeros((17, 2))
    expected[5], expected[16] = -0.5, 0.5
    np.testing.assert_allclose(usual_pose(people), expected)


def test_it_suppresses_nothing_unless_a_person_is_seen_several_times(posed):
    for settings in ({}, {"predict.flip": "only"}, {"predict.scales": [1.5]}):
        assert recipe_of(posed, settings).suppress.method == "none"
    for settings in ({"predict.flip": True}, {"predict.scales": [1, 1.5]}, {"predict.tiles": [2, 1]}):
        recipe = recipe_of(posed, settings)
        assert recipe.suppress.method == "nms" and TRAINER.resolve(recipe, posed) == recipe


def test_what_cannot_learn_keypoints_is_refused(data, posed):
    with pytest.raises(SettingError, match="have neither"):
        recipe_of(data)
    with pytest.raises(SettingError, match="the model has 14, and the data 17"):
        recipe_of(posed, {"model.keypoints": 14})
    with pytest.raises(SettingError, match="no keypoint is learnt"):
        recipe_of(posed, {"loss.l1_weight": 0, "loss.oks_weight": 0})


def test_a_training_that_blows_up_is_reported_as_diverged(posed):
    with pytest.raises(DivergedError):
        TRAINER.train(Job(recipe=recipe_of(posed, {"train.lr": 1e20, "train.optimizer": "sgd"}), data=posed), Handle())


@pytest.mark.slow
def test_onnx_equals_torch_with_an_encoder_and_full_attention_even_on_too_few_cells(posed, tmp_path):
    recipe = recipe_of(posed, {"model.encoder_layers": 1, "model.across": "full", "model.people": 24})
    network, everything = Network(recipe.model, 1), recipe.predict.but(min_score=0)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    TRAINER.export(recipe, posed.classes, weights_of(network), tmp_path / "network.onnx")
    exported = OnnxDetector(tmp_path / "network.onnx", "cpu", 1)
    for shape, count in {(1, 32, 32, 3): 20, (3, 70, 150, 3): 24}.items():
        canvases = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        for ours, theirs in zip(network.detect(canvases, everything), exported(canvases, everything), strict=True):
            assert len(ours) == len(theirs) == count
            np.testing.assert_allclose(ours.extras["keypoints"], theirs.extras["keypoints"], atol=1e-2)


@pytest.mark.slow
def test_it_learns_a_few_real_images_by_heart(shared_data):
    few = ablate.load_dataset(shared_data / "pose").split("train").take(np.arange(4))
    settings = {"input.size": 128, "input.flip": False, "model.strides": [8, 16], "model.attention_heads": 2}
    settings |= {"train.epochs": 100, "train.batch": 4, "train.lr": 0.004}
    recipe = recipe_of(few, settings, SMALL)
    detector = TRAINER.load(recipe, few.classes, TRAINER.train(Job(recipe=recipe, data=few), Handle()), Device())
    figures = match(few, suppress_all(predict_dataset(detector, few, recipe.input, recipe.predict), recipe.suppress))
    assert figures.summary()["keypoint_ap50"] > 0.5


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("poses") / "scenes"
    write_scenes(folder, SceneSettings(train_clips=2, val_clips=2, test_clips=1, size=(96, 192)))
    return folder


def test_keypoint_ap_is_refused_for_a_trainer_of_boxes_and_convergence_for_a_falling_metric(scenes, tmp_path):
    with pytest.raises(InputError, match='scores keypoints, and the trainer "dense" gives boxes'):
        ablate.plan("quick", data=scenes, set={"metric": "keypoint_ap"}, results=tmp_path)
    with pytest.raises(InputError, match="a score that rises"):
        ablate.plan("group_pose_small", data=scenes, set={"metric": "mmr"}, results=tmp_path)


def test_a_lucky_epoch_is_not_convergence():
    scores = np.array([[0.0, 0.8, 0.2, 0.6, 0.9], [0.0, 0.4, 0.2, 0.4, 0.5]])
    assert [pace(scores, target)["epochs_to_target"] for target in (0.1, 0.5, 0.6, 0.8, 0.005)] == [2, 4, 5, None, None]
    assert pace(scores, 0.5)["curve_mean"] == pytest.approx(0.4)
    assert pace(scores, 0.5)["curve_mean_sd"] == pytest.approx(0.02**0.5)


def test_the_export_check_notices_keypoints_that_moved_or_went_missing(posed):
    flat = posed.truth.flat
    check(posed, posed.truth, posed.truth, Export())
    for extras, cause in [({"keypoints": flat.extras["keypoints"] + 9}, "keypoint AP 0"), ({}, "gives no keypoints")]:
        with pytest.raises(ExportError, match=cause):
            check(
                posed, posed.truth, DetectionSet(Detections(flat.boxes, extras=extras), posed.truth.offsets), Export()
            )


def test_a_drawing_joins_the_keypoints_that_are_sure(tmp_path):
    points = np.zeros((1, 17, 3))
    points[0, [5, 7, 9]] = [30, 40, 0.9], [90, 40, 0.9], [90, 100, 0.1]  # the left shoulder, elbow and wrist
    drawn, black = Drawn(tmp_path / "drawn"), np.zeros((120, 120, 3), np.uint8)
    found = Detections([[2, 2, 118, 118]], extras={"keypoints": points})
    drawn.add(Image("../a.png", "", 120, 120), black, found, [Category(1, "person")])
    picture = cv2.imread(str(tmp_path / "drawn" / "a.png.jpg")).max(axis=2)
    assert picture[40, 60] > 150 and picture[60:110, 20:110].max() < 50 and not black.any()
    with pytest.raises(InputError, match="there already"):
        Drawn(tmp_path / "drawn")


@pytest.mark.slow
def test_a_study_by_keypoint_ap_ships_a_model_whose_files_score_the_same(scenes, tmp_path, monkeypatch):
    data = shutil.copytree(scenes, tmp_path / "data")
    content = json.loads((data / "annotations/val.json").read_text())
    for person in content["annotations"]:
        person["area"] *= 30  # a tolerance that seconds of training can meet
    (data / "annotations/val.json").write_text(json.dumps(content))
    keys = {"trainer": "group_pose", "metric": "keypoint_ap", "convergence": 0.5, "seeds": 1, "export": True}
    keys |= {
        "base": SLIM | {"input.size": [64, 128], "train.epochs": 8},
        "factors": {"model.across": ["grouped", "none"]},
    }
    plan, _, summary = run_in_process(write_study(tmp_path, data, **keys), tmp_path / "results", augment=True)
    runner = Runner(None, Workspace(plan.store, plan.splits, "keypoint_ap"), tmp_path, lambda note: None)
    monkeypatch.setattr(runner, "call", lambda function, *given: function(runner.work, Device(gpu=False), *given))
    summary |= ship(runner, plan, summary)

    assert [trial["status"] for trial in summary["trials"]] == ["ok", "ok"] and summary["effects"][0]["delta"]
    for trial, row in zip(summary["trials"], summary["convergence"]["recipes"], strict=True):
        assert len(row["curve"]) == 8 and row["curve"][-1] == pytest.approx(trial["metrics"]["keypoint_ap"], abs=1e-4)
    expected = summary[summary["shipped"]]["metrics"]["keypoint_ap"]
    assert expected > 0.01
    for output, pictures in (("poses.json", "drawn"), ("yolo", "drawn.mp4")):
        ablate.predict(summary["export"], data / "images", tmp_path / output, draw=tmp_path / pictures)
        scored = ablate.evaluate(data, tmp_path / output, split="val")
        assert scored["keypoint_ap"] == pytest.approx(expected, abs=2e-3)
    frames = cv2.VideoCapture(str(tmp_path / "drawn.mp4")).get(cv2.CAP_PROP_FRAME_COUNT)
    assert len(list((tmp_path / "drawn").iterdir())) == frames == len(list((data / "images").iterdir()))
