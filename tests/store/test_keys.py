import json
import shutil

import numpy as np
import pytest
from simulated import run_in_process, write_data, write_study

import ablate
from ablate.errors import InputError
from ablate.protocol import Checkpoint
from ablate.store.code import code_digests
from ablate.store.files import atomic
from ablate.store.store import Store
from ablate.store.trainings import Progress, TrainingFolder

TRAINER = """
from simulated import Simulated
from {name}_parts import BONUS

class Mine(Simulated):
    pass
"""


@pytest.fixture
def finished(tmp_path):
    """A finished study whose trainer is the user's own, and a function that plans it again."""
    name = tmp_path.name
    (tmp_path / f"{name}.py").write_text(TRAINER.format(name=name))
    (tmp_path / f"{name}_parts.py").write_text("BONUS = 1\n")
    write_data(tmp_path / "data", train=4, val=6, test=0)
    study = write_study(tmp_path, "data", trainer=f"{name}:Mine", seeds=1, ensemble=False)
    run_in_process(study, tmp_path / "results")
    return lambda **options: ablate.plan(study, **{"results": tmp_path / "results"} | options)["details"][0]


def move_first_box(labels):
    content = json.loads(labels.read_text())
    content["annotations"][0]["bbox"][0] += 9
    labels.write_text(json.dumps(content))


def test_moved_data_and_results_are_reused(finished, tmp_path):
    data, results = (shutil.move(tmp_path / name, tmp_path / f"other {name}") for name in ("data", "results"))
    assert finished(data=data, results=results)["action"] == "reuse"


def test_a_corrected_val_label_rescores_and_does_not_retrain(finished, tmp_path):
    before = run_in_process(tmp_path / "study.yaml", tmp_path / "results")[2]["best"]["metrics"]["ap"]
    move_first_box(tmp_path / "data/annotations/val.json")
    assert finished()["action"] == "reuse"
    assert run_in_process(tmp_path / "study.yaml", tmp_path / "results")[2]["best"]["metrics"]["ap"] < before


def test_the_plan_names_what_invalidated_a_training(finished, tmp_path):
    assert finished(set={"suppress.iou": 0.7, "predict.flip": True, "resources.max_concurrent": 1})["action"] == "reuse"
    assert finished(set={"train.epochs": 5})["reason"] == "train.epochs: 3 -> 5"
    move_first_box(tmp_path / "data/annotations/train.json")
    assert finished()["reason"] == "the training images or labels changed"


def test_code_enters_the_key_but_comments_do_not(finished, tmp_path):
    parts = tmp_path / f"{tmp_path.name}_parts.py"
    parts.write_text('"""Words."""\n\nBONUS  =  1  # more words\n')
    assert finished()["action"] == "reuse"
    parts.write_text("BONUS = 2\n")
    assert f"code changed in {parts.stem};" in finished()["reason"]
    assert finished(keep_trainings=True)["action"] == "reuse"


def test_a_dense_training_does_not_depend_on_suppression_scoring_or_export():
    modules = code_digests(["ablate_trainers.dense.training"])
    assert {"ablate_trainers.loop", "ablate_trainers.dense.losses", "ablate.boxes.resize"} <= modules.keys()
    assert not [name for name in modules if name.endswith(("suppress", "export")) or ".metrics" in name]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError), atomic(tmp_path / "file") as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "a.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        Store(tmp_path).get("a.json")


def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path):
    folder = TrainingFolder(Store(tmp_path), "a/b")
    for step in (8, 9, 10):
        folder.save_checkpoint(Checkpoint(step, {"w": np.arange(99.0)}, {"note": 1}), Progress())
    files = [tmp_path / folder.name / f"checkpoint{step}.safetensors" for step in (10, 9)]
    assert set((tmp_path / folder.name).iterdir()) == set(files)
    for file, step in zip(files, (10, 9), strict=True):
        assert folder.checkpoint()[0].step == step
        file.write_bytes(file.read_bytes()[:-8])
    assert folder.checkpoint() is None
