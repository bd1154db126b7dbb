import shutil
from pathlib import Path

import pytest
from fingerprints import training_fingerprint

import ablate
from ablate.api.planning import plan_of, prepared
from ablate.data.scenes.folder import SceneSettings, write_scenes
from ablate.data.writing import xywh
from ablate.search.space import settings_at
from ablate.store.keys import digest_arrays
from ablate.study.designs import with_level
from ablate.study.plan import settings_of
from ablate.study.study import shipped_studies

FAMILIES = ("families", "families_small")
TRAINED = [name for name in shipped_studies() if name not in (*FAMILIES, "tracking")]  # see tests/video/test_study.py
SLOW = ("talk_ladder", "talk_axes", "shelf_winner", "shelf_tiling")
SLOW += ("shelf_runner_up", "shelf_runner_up_small", "face_recipe", "face_recipe_small", "group_pose")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped") / "scenes"
    write_scenes(folder, SceneSettings(train_clips=8, val_clips=2, test_clips=1))
    return folder


@pytest.fixture(scope="module")
def faces(scenes):
    """The scenes in WIDER FACE's format, with every other object too difficult."""
    folder, data = scenes.parent / "faces", ablate.load_dataset(scenes)
    shutil.copytree(scenes / "images", folder / "images")
    for name in ("train", "val"):
        split, lines = data.split(name), []
        for image, objects in zip(split.images, split.objects, strict=True):
            rows = enumerate(xywh(objects.boxes).astype(int).tolist())
            lines += [Path(image.path).name, str(len(objects))]
            lines += [f"{x} {y} {w} {h} 2 0 0 0 2 {row % 2}" for row, (x, y, w, h) in rows]
        (folder / f"wider_face_{name}_bbx_gt.txt").write_text("\n".join(lines))
    return folder


@pytest.fixture
def inputs(name, scenes, request):
    """A study's data, and what it needs set."""
    if not name.startswith("face"):
        return scenes, {}
    pretraining = {"none": {}, "other_data": {"pretrain": {"data": str(scenes)}}}
    return request.getfixturevalue("faces"), {"factors.pretraining": pretraining}


@pytest.mark.parametrize("name", TRAINED)
def test_every_shipped_study_plans(name, inputs, tmp_path):
    made = ablate.plan(name, data=inputs[0], set=inputs[1], results=tmp_path)
    assert made["name"] == name and made["trainings"]["run"] >= 1
    assert not [note for note in made["notes"] if "dead" in note]


def test_every_combination_of_the_talks_axes_can_run(scenes, tmp_path):
    made = ablate.plan("talk_axes_small", data=scenes, results=tmp_path, set={"design": "factorial", "seeds": 1})
    assert made["trainings"]["run"] == 2**10


def test_a_factor_that_the_data_cannot_support_is_refused_with_the_way_out(shared_data, tmp_path):
    with pytest.raises(ablate.InputError, match=r"talk_axes:\d+: model.heads: .*no head boxes.*role: heads"):
        ablate.plan("talk_axes", data=shared_data / "pedestrians", results=tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_families_are_all_compared_on_the_scenes_and_those_that_can_be_on_still_boxes(
    name, scenes, faces, tmp_path
):
    def planned(data):
        made = ablate.plan(name, data=data, results=tmp_path / data.name, set={"seeds": 1})
        return made["trainings"]["run"], [note.split()[0] for note in made["notes"] if "is left out" in note]

    assert planned(scenes) == (10, [])
    assert planned(faces) == (8, ["family=group_pose", "family=background"])


def level_pairs(maker):
    """For each level: a recipe with it, and the same recipe with its factor's baseline."""
    (plan, search), factors = plan_of(maker), maker.study.factors
    for index, factor in enumerate(factors):
        for level in range(1, len(factor.levels)):
            if search:
                point = next(
                    t.levels for t in search.examples if t.levels.get(factor.name) == factor.levels[level].name
                )
                pair = [settings_at(factors, at) for at in (point, point | {factor.name: factor.levels[0].name})]
            else:
                arm = min(arm for arm in plan.design.arms() if arm[index] == level)
                pair = [settings_of(factors, at) for at in (arm, with_level(arm, index, 0))]
            yield f"{factor.name}={factor.levels[level].name}", *map(maker.variant, pair)


def detections_fingerprint(recipe, data):
    """Through real inference, with a stand-in network whose boxes depend on the canvas that it is given."""
    import numpy as np

    from ablate.boxes.detections import Detections
    from ablate.inference.predict import predict_dataset
    from ablate.inference.suppress import suppress_all

    def detector(canvases, settings):
        corners = np.random.default_rng(0).uniform(0, 40, (200, 2))
        return [Detections(np.hstack([corners, corners + 20]), np.linspace(0.9, 0.1, 200))] * len(canvases)

    found = predict_dataset(detector, data.take(np.arange(1)), recipe.input, recipe.predict)
    return digest_arrays(suppress_all(found, recipe.suppress).to_arrays())


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in TRAINED])
def test_every_level_changes_the_model_the_batches_the_loss_or_the_detections(name, inputs, tmp_path):
    with prepared(name, inputs[0], inputs[1] | {"seeds": 1}, tmp_path, None, False) as (maker, _):
        seen = {}

        def fingerprint(variant):
            data = maker.splits.trained[variant.data]
            if variant.training not in seen:
                seen[variant.training] = training_fingerprint(variant.recipe, data)
            return variant.parent is None, seen[variant.training], detections_fingerprint(variant.recipe, data)

        pairs = list(level_pairs(maker))
        assert pairs
        assert [label for label, changed, baseline in pairs if fingerprint(changed) == fingerprint(baseline)] == []
