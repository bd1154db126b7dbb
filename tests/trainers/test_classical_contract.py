"""The published contract over the classical trainers."""

import pytest

from ablate.contract import TrainerContract

CANVAS = {"input.size": [150, 100]}
WINDOWS = {"input.size": [128, 96], "train.epochs": 1, "train.negatives": 100, "train.positives": 20, "model.cells": 9}


class ClassicalContract(TrainerContract):
    @pytest.mark.slow
    def test_it_needs_torch_only_if_it_says_so(self, trained, tmp_path):
        assert not trained.trainer.abilities.torch
        super().test_it_needs_torch_only_if_it_says_so(trained, tmp_path)


class TestHog(ClassicalContract):
    trainer, settings = "hog", WINDOWS


@pytest.mark.slow
class TestDpm(ClassicalContract):
    trainer = "dpm"
    settings = WINDOWS | {"model.parts": 2, "model.components": 2, "train.root_epochs": 0, "model.zoom": 1}


@pytest.mark.slow
class TestOpenCvPeople(ClassicalContract):
    trainer, seeded, classes = "hog", False, 1
    settings = CANVAS | {"model.svm": "opencv_people", "model.zoom": 2}


class TestViolaJones(ClassicalContract):
    trainer, seeded, classes = "viola_jones", False, 1
    settings = CANVAS | {"model.stages": 3}  # a whole cascade finds no face in noise


class TestBackground(ClassicalContract):
    trainer, seeded, classes = "background", False, 1
    settings = CANVAS


@pytest.mark.slow
class TestBackgroundByNeighbours(TestBackground):
    settings = TestBackground.settings | {"predict.method": "knn"}
