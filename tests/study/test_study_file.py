import pytest
from simulated import write_data

import ablate
from ablate.errors import InputError
from ablate.study.document import parse_document
from ablate.study.study import load_study, parse_overrides

HEAD = "name: s\ndata: data\ntrainer: simulated:Simulated\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_data(folder / "data", train=4, val=4, test=0)
    return folder


def plan(folder, text, **options):
    (folder / "study.yaml").write_bytes(text if isinstance(text, bytes) else (HEAD + text).encode())
    return ablate.plan(folder / "study.yaml", results=folder / "results", **options)


def test_words_are_read_as_people_mean_them():
    value = parse_document("a: [1e-4, off, no, 010, 2027-01-02, '3', True, ~, .5]", "x").value["a"]
    assert value == [1e-4, "off", "no", 10, "2027-01-02", "3", True, None, 0.5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_plan(folder, encoding):
    text = "base: {train.lr: 1e-3}  # größe\nfactors:\n  neck:\n    off: {}\n    on: {model.neck: 0.1}\n"
    saved = (HEAD.replace("data: data", "data: .\\data") + text).replace("\n", "\r\n").encode(encoding)
    assert plan(folder, saved)["details"] == plan(folder, text)["details"]
    assert plan(folder, saved)["details"][0]["label"] == "neck=off, seed 0"


def test_quoted_numbers_are_numbers(folder):
    quoted, plain = (plan(folder, f"base: {{train.lr: {q}0.001{q}}}\nseeds: {q}2{q}") for q in ('"', ""))
    assert quoted["details"] == plain["details"]


def test_dotted_and_nested_keys_are_the_same(folder):
    assert plan(folder, "base: {train: {epochs: 7}}")["details"] == plan(folder, "base: {train.epochs: 7}")["details"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("base:\n  train.epoch: 3", ["study.yaml:5", 'Did you mean "train.epochs"']),
        ("base:\n  epochs: 3", ["study.yaml:5", 'Did you mean "train.epochs"']),
        ("seed: 3", ["study.yaml:4", 'Did you mean "seeds"']),
        ("resources:\n  max_gpu: 1", ["study.yaml:5", 'Did you mean "max_gpus"']),
        ("factors:\n  suppress.iou:\n    - 0.5\n    - 55", ["study.yaml:7", "55", "less than or equal to 1"]),
        ("factors:\n  suppress.method: [nms, soft]", ["study.yaml:5", "soft_nms"]),
        ("seeds: 2\nseeds: 3", ["study.yaml:5", "twice", "study.yaml:4"]),
        ("base:\n  train.epochs: 2\n  train: {epochs: 3}", ["study.yaml:6", "twice"]),
        ("seeds: 0", ["study.yaml:4", "from 1 to"]),
        ("seeds: [1, 1]", ["twice"]),
        ("metric: map", ["study.yaml:4", '"ap"']),
        ("metric: ap/persn", ['"person"']),
        ("design: grid", ["study.yaml:4", "factorial"]),
        ("factors: {suppress.iou: [0.5]}", ["two levels"]),
        ("factors: {suppress.iou: [0.5, 0.5]}", ["twice"]),
        ("factors: {suppress.iou: 0.5}", ["list of levels"]),
        ("factors: {train.lr: {low: 0.1, high: 1}}", ["design: search"]),
        ("factors: {train.lr: [0.1, 0.2], b: {x: {}, y: {train.lr: 1}}}", ["both set train.lr"]),
        ("base: {train.workers: 2}", ["study.yaml:4", "one process"]),
        ("base: {suppress.method: 'nowhere:Nms'}", ['"nowhere"']),
        ("score_boxes: visible", ["no visible boxes"]),
        ("ensemble: {weights: [2, 1]}", ["2 weights for 1 recipes"]),
        ("base:\n\ttrain.epochs: 2", ["study.yaml:5", "spaces"]),
        ("factors: {" + ", ".join(f"f{n}: {{a: , b: }}" for n in range(40)) + "}", ["limit of 20,000"]),
        ("base: " + "[" * 5000 + "]" * 5000, ["nested"]),
        ("a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)), ["limit"]),
        ("base: &loop {a: *loop}", ["nested"]),
        (b"name: ../out\ndata: data", ["cannot name a results folder"]),
        (b"name: s\ndata: data\ntrainer: dens", ["study.yaml:3", '"dense"']),
        (b"name: caf\xe9\ndata: data", ["UTF-8"]),
        (b"name: s", ["--data"]),
        (b"", ["keys and values"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_place(folder, text, words):
    with pytest.raises(InputError) as refusal:
        plan(folder, text)
    assert [word for word in words if word not in str(refusal.value)] == [], str(refusal.value)


def test_set_takes_recipe_keys_and_study_keys(folder):
    overrides = parse_overrides(["train.epochs=2", "seeds=1", "factors.model.neck=[0, 0.1]", "factors.model.head=null"])
    made = plan(folder, "base: {train.epochs: 9}\nfactors: {model.head: [0, 1, 2]}", set=overrides)
    assert [detail["label"] for detail in made["details"]] == ["neck=0, seed 0", "neck=0.1, seed 0"]
    assert made["details"][0]["settings"]["train.epochs"] == 2


def test_set_does_not_silently_lose_to_a_factor(folder):
    with pytest.raises(InputError, match="also sets it"):
        plan(folder, "factors: {train.epochs: [1, 2]}", set={"train.epochs": 5})


def test_paths_start_at_the_study_file_but_the_option_at_the_current_folder(folder, tmp_path, monkeypatch):
    (folder / "paths.yaml").write_text(HEAD)
    monkeypatch.chdir(tmp_path)
    assert load_study(folder / "paths.yaml").file.data[0].path == folder / "data"
    assert load_study(folder / "paths.yaml", "data").file.data[0].path == tmp_path / "data"


def test_planning_writes_nothing_and_runs_every_first_seed_first(folder):
    made = plan(folder, "factors: {model.neck: [0, 0.1], suppress.iou: [0.3, 0.4, 0.5]}\nseeds: 2")
    assert (made["trials"], made["trainings"]) == (12, {"run": 4, "reused": 0})
    assert [detail["label"][-1] for detail in made["details"]] == ["0", "0", "1", "1"]
    assert not (folder / "results").exists()
