import os
from dataclasses import replace

import numpy as np
import pytest
from simulated import run_in_process, write_data, write_study

import ablate
from ablate.protocol import Checkpoint
from ablate.store.trainings import Progress


@pytest.fixture
def run(tmp_path):
    data = write_data(tmp_path / "data", train=4, val=6, test=0)

    def run(name, rates, trainings=None, **keys):
        study = write_study(tmp_path, data, name=name, seeds=1, ensemble=False, factors={"train.lr": rates}, **keys)
        return run_in_process(study, tmp_path / "results", trainings)[0]

    return run


def stored(results):
    return {path: path.read_bytes() for path in results.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_clean_frees_only_what_no_study_needs(run, tmp_path):
    results = tmp_path / "results"
    dropped, shared = run("a", [0.1, 0.01]).trials
    other = run("b", [0.01, 0.02]).trials
    kept, interrupted = run("a", [0.03, 0.04], trainings=1).trials
    interrupted.training.folder.save_checkpoint(Checkpoint(1, {"state": np.zeros(2)}), Progress())
    old, young = (results / "store/candidates" / f".partial-{age}" for age in ("old", "young"))
    old.write_text("x"), young.write_text("x"), os.utime(old, (0, 0))
    before = stored(results)

    planned = ablate.clean(results=results, dry_run=True)
    assert stored(results) == before
    assert ablate.clean(results=results) == planned | {"dry_run": False}
    gone = before.keys() - stored(results).keys()
    assert planned["trainings_removed"] == 1 and planned["freed_bytes"] == sum(len(before[path]) for path in gone)
    assert not (results / "store" / dropped.training.folder.name).exists() and old in gone and young.exists()
    assert not (results / "store" / dropped.stages["val"].candidates).exists()
    for trial in (shared, *other, kept):
        assert trial.training.folder.weights() and all(
            map(trial.training.folder.store.has, vars(trial.stages["val"]).values())
        )
    assert interrupted.training.folder.checkpoint()

    assert ablate.clean(results=results, forget=["b"])["trainings_removed"] == 2
    assert kept.training.folder.weights()


def test_clean_keeps_the_training_that_another_started_from(run, tmp_path):
    parent = run("a", [0.1, 0.01]).trials[0].training
    run("b", [0.02, 0.03], base={"train.start_from": parent.key})
    assert ablate.clean(results=tmp_path / "results", forget=["a"])["trainings_removed"] == 1
    assert parent.folder.weights()


def test_a_run_that_was_started_by_mistake_frees_nothing(run, tmp_path):
    plan = run("a", [0.1, 0.01])
    replace(plan, trials=[]).record(ended=False)
    assert ablate.clean(results=tmp_path / "results")["freed_bytes"] == 0


def test_clean_refuses_a_folder_without_results(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/mine.txt").write_text("mine")
    with pytest.raises(ablate.InputError, match="no study has run there"):
        ablate.clean(results=tmp_path)
    assert [path.name for path in (tmp_path / "store").iterdir()] == ["mine.txt"]
