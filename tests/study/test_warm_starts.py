import pytest
from simulated import run_in_process, write_data, write_study

from ablate.errors import InputError


def quality(trial):
    return trial.training.folder.weights()["state"][0]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"), train=4, val=6, test=0)


def test_a_training_starts_from_stored_weights_and_inherits_the_model(data, tmp_path):
    base = {"train.seed_noise": 0}
    first = run_in_process(write_study(tmp_path, data, seeds=1, base=base | {"model.neck": 0.2}), tmp_path)[0].trials[0]
    study = write_study(tmp_path, data, seeds=1, base=base | {"train.start_from": first.training.key})
    second = run_in_process(study, tmp_path)[0].trials[0]
    assert second.recipe.model.neck == 0.2
    assert quality(second) == pytest.approx(0.7 + 0.1 * 0.7)
    with pytest.raises(InputError, match="holds no finished training"):
        run_in_process(study, tmp_path / "elsewhere")


def test_arms_that_pretrain_alike_share_their_parent(data, tmp_path):
    other = write_data(tmp_path / "other", train=3, val=2, test=0)
    factors = {"start": {"fresh": {}, "pretrained": {"pretrain": {"data": str(other), "epochs": 1}}}}
    study = write_study(
        tmp_path, data, seeds=1, base={"train.seed_noise": 0}, factors=factors | {"train.epochs": [2, 3]}
    )
    trials = run_in_process(study, tmp_path)[0].trials
    assert sorted(map(quality, trials)) == pytest.approx([0.5, 0.5, 0.55, 0.55])
    assert len(list(tmp_path.glob("store/trainings/*/*/weights.safetensors"))) == 4 + 1
