"""A real study of one recipe against itself, under other seeds."""

import pytest
from command_line import ablate

TRAINER = """
from dataclasses import replace

from ablate_trainers.dense.recipe import DenseRecipe
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.settings import LoopTrain

class Train(LoopTrain):
    seed_offset: int = 0

class Recipe(DenseRecipe):
    train: Train = Train()

class Reseeded(DenseTrainer):
    recipe = Recipe

    def train(self, job, handle):
        return super().train(replace(job, seed=job.seed + job.recipe.train.seed_offset), handle)
"""
STUDY = """
data: scenes
trainer: reseeded:Reseeded
base: {model.backbone: tiny, input.size: [192, 144], train.epochs: 2}
factors: {train.seed_offset: [0, 100]}
ensemble: false
export: false
"""


@pytest.mark.slow
def test_a_recipe_against_itself_is_unclear(tmp_path):
    (tmp_path / "reseeded.py").write_text(TRAINER)
    (tmp_path / "study.yaml").write_text(STUDY)
    summary, _ = ablate("run", "study.yaml", "--json", cwd=tmp_path)
    (effect,) = summary["effects"]
    print(effect)
    assert len({trial["metrics"]["ap"] for trial in summary["trials"]}) == 6
    assert effect["verdict"] == "unclear" and effect["low"] < 0 < effect["high"]
