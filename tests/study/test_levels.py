"""Levels that change the data or the trainer."""

import shutil

import cv2
import pytest
from simulated import write_study

import ablate
from ablate.api.planning import plan_of, prepared
from ablate.data.scenes.folder import SceneSettings, write_scenes

SUBCLASS = """
from ablate_trainers.dense.trainer import DenseTrainer

class Mine(DenseTrainer):
    def train(self, job, handle):
        return {}
"""
OWN_SECTION = """
import simulated

class Recipe(simulated.Recipe):
    augment: simulated.Model = simulated.Model()

class Mine(simulated.Simulated):
    recipe = Recipe
"""


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levels") / "scenes"
    write_scenes(folder, SceneSettings(train_clips=3, val_clips=2, test_clips=1))
    return folder


def test_a_levels_data_never_holds_a_copy_of_a_scored_image(scenes, tmp_path):
    other = tmp_path / "other"
    write_scenes(other, SceneSettings(train_clips=3, val_clips=1, test_clips=1, seed=5))
    own_data = shutil.copytree(scenes, tmp_path / "own")
    for labels in tmp_path.glob("*/annotations/*.json"):  # as photos: the frames of clips are not compared
        labels.write_text(labels.read_text().replace('"video_id"', '"unread"'))
    copied = sorted((other / "images").glob("train*"))[0]
    cv2.imwrite(str(copied), cv2.imread(str(next((scenes / "images").glob("val*")))), [cv2.IMWRITE_JPEG_QUALITY, 70])
    study = write_study(tmp_path, own_data, factors={"source": {"own": {}, "other": {"data": "other"}}}, seeds=1)
    with prepared(study, None, None, tmp_path / "results", None, False) as (maker, _):
        plan = plan_of(maker)[0]
    own, theirs = (plan.splits.trained[trial.training.variant.data] for trial in plan.trials)
    assert (len(own), len(theirs)) == (6, 5)
    assert str(copied) not in [image.path for image in theirs.images]
    assert any("left out of training" in note for note in plan.notes)


def test_a_subclass_of_the_dense_trainer_is_in_its_own_key(scenes, tmp_path):
    (tmp_path / "my_dense.py").write_text(SUBCLASS)
    with prepared(write_study(tmp_path, scenes, trainer="my_dense:Mine"), None, None, tmp_path, None, False) as (
        maker,
        _,
    ):
        assert "my_dense" in plan_of(maker)[0].trials[0].training.manifest["code"]


def test_a_recipe_section_that_no_key_would_hold_is_refused(scenes, tmp_path):
    (tmp_path / "own_section.py").write_text(OWN_SECTION)
    with pytest.raises(ablate.InputError, match='adds the section "augment"'):
        ablate.plan(write_study(tmp_path, scenes, trainer="own_section:Mine"), results=tmp_path)
