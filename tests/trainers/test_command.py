import json
import shutil
import signal
import time

import psutil
import pytest
import yaml
from ablate_trainers.command import _run
from ablate_trainers.command_files import deciding_files
from simulated import run_in_process, write_data

import ablate
from ablate.engine.timing import untimed
from ablate.engine.workspace import Workspace
from ablate.protocol import Device

# It reads the right answer from the simulated images' numbers, and moves it by `--shift`.
SCRIPT = """
import json, os, sys
from answers import TRUTH
train, detect, images, out, shift, *rest = sys.argv[1:]
train, detect = (json.load(open(path)) for path in (train, detect))
assert train["annotations"] and not detect["annotations"]
assert all(os.path.isfile(os.path.join(images, image["file_name"])) for image in train["images"] + detect["images"])
if shift == "crash":
    sys.exit("CUDA out of memory, and not for the last time")
json.dump(rest, open("arguments.json", "w"))
found = [
    {"image_id": image["id"] + (shift == "8"), "category_id": 1, "bbox": [x + float(shift) * w, y, w, h], "score": -2.5}
    for image in detect["images"]
    for x, y, w, h in TRUTH[image["file_name"][-9:]]
]
if shift != "9":
    json.dump(found, open(out, "w"))
"""
COMMAND = "python train.py {train_json} {detect_json} {images} {detections} {model.shift}"


@pytest.fixture
def folder(tmp_path):
    data, truth = write_data(tmp_path / "data", train=4, val=8, test=4), {}
    for file in data.glob("annotations/*.json"):
        for label in json.loads(file.read_text())["annotations"]:
            truth.setdefault(f"{label['image_id']:05d}.png", []).append(label["bbox"])
    (tmp_path / "answers.py").write_text(f"TRUTH = {truth}")
    (tmp_path / "train.py").write_text(SCRIPT)
    return tmp_path


def study(folder, base=None, **keys):
    content = {"data": "data", "trainer": "command", "seeds": 1, "base": {"train.command": COMMAND} | (base or {})}
    (folder / "study.yaml").write_text(yaml.safe_dump(content | keys))
    return folder / "study.yaml"


def test_a_scripts_own_options_are_swept_and_its_boxes_scored_as_they_are(folder):
    file = study(folder, factors={"model.shift": [0, 0.25, "crash", 9, 8]})
    plan, outcomes, summary = run_in_process(file, folder / "results")
    assert [outcome.status for outcome in outcomes] == ["ok", "ok", "failed", "failed", "failed"]
    assert "do not fit {detect_json}" in outcomes[4].cause
    assert outcomes[0].metrics["ap"] == summary["best"]["held_out"]["ap"] == 1
    assert outcomes[1].metrics["ap50"] > 0.9 > 0.1 > outcomes[1].metrics["ap75"]  # an IoU of 0.6
    assert "status 1. CUDA out of memory" in outcomes[2].cause and "wrote no file at {detections}" in outcomes[3].cause
    work = Workspace(plan.store, plan.splits, "ap")
    assert untimed(work, plan.trials[:1]) == [] and outcomes[0].latency_ms is None
    with pytest.raises(ablate.InputError, match="cannot be run on others"):
        work.detector(plan.trials[0].training, None)(None, plan.trials[0].recipe.predict)


def test_a_value_stays_one_argument_and_no_shell_reads_it(folder):
    text = "two words; $(touch made) '{seed}"
    base = {
        "train.command": COMMAND + " \\\n --note={train.note} \\ {input.size} {seed} {loss.on}",
        "input.size": [64, 48],
    }
    run_in_process(
        study(folder, base | {"model.shift": 0, "train.note": text, "loss.on": True}, seeds=[7]), folder / "r"
    )
    assert json.loads((folder / "arguments.json").read_text()) == [f"--note={text}", "64", "48", "7", "true"]
    assert not (folder / "made").exists()


def test_it_trains_again_when_the_script_its_imports_a_watched_file_or_the_scored_images_change(folder):
    (folder / "net.cfg").write_text("depth 3")
    file = study(folder, {"model.shift": 0, "train.watch": ["*.cfg"]})

    def key():
        return run_in_process(file, folder / "results", trainings=0)[0].trials[0].training.key

    keys = [key()]
    (folder / "unrelated.py").write_text("import answers")
    assert key() == keys[0]
    for name in ("train.py", "answers.py", "net.cfg"):
        (folder / name).write_text((folder / name).read_text() + "\npass")
        keys.append(key())
    shutil.rmtree(folder / "data")
    write_data(folder / "data", train=4, val=8, test=5)
    assert len({*keys, key()}) == 5


@pytest.mark.parametrize(
    "base, message",
    [
        ({"model.shift": 0, "train.lr": 0.1}, r"study.yaml:\d+: train.lr: train.command does not use it"),
        ({"model.shfit": 0}, r'does not set \{model.shift\}. Did you mean "model.shfit"'),
        ({"model.shift": 0, "train.epochs": 5}, "train.epochs: train.command does not use it"),
        ({"train.command": "python train.py && python test.py {detections}"}, '"&&" would do nothing'),
        ({"train.command": "python train.py"}, "writes COCO detections"),
        ({"train.command": "pyhton train.py {detections}"}, 'no program "pyhton"'),
        ({"train.command": "python 'train.py {detections}"}, "No closing quotation"),
        ({"model.shift": 0, "train.watch": ["*.cfg"]}, "no file matches"),
        ({"model.shift": 0, "predict.flip": True}, "predicts by itself"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(folder, base, message):
    with pytest.raises(ablate.InputError, match=message):
        ablate.plan(study(folder, base), results=folder / "results")


PROJECT = {
    "run.sh": 'cd "$(dirname "$0")/tools" && python $HERE/fit.py > log.txt',
    "log.txt": "",
    "tools/fit.py": "import json, wandb, helper\nfrom models.net import build",
    "tools/helper.py": "",
    "wandb/notes.py": "",
    "models/net.py": "from . import layers\nfrom ..outside import nothing",
    "models/layers.py": "",
    "pkg/__init__.py": "",
    "pkg/__main__.py": "from .train import main",
    "pkg/train.py": "",
}
FIT = {"tools/fit.py", "tools/helper.py", "models/net.py", "models/layers.py"}


@pytest.mark.parametrize(
    "arguments, expected",
    [
        (["python", "tools/fit.py", "--log=log.txt", "x" * 300], FIT | {"log.txt"}),
        (["bash", "run.sh"], FIT | {"run.sh"}),
        (["sh", "-c", "python tools/fit.py > log.txt"], FIT),
        (["python", "-m", "pkg"], {"pkg/__init__.py", "pkg/__main__.py", "pkg/train.py"}),
        (["python", "-m", "pkg.train"], {"pkg/__init__.py", "pkg/train.py"}),
    ],
)
def test_the_key_follows_scripts_modules_and_imports(tmp_path, arguments, expected):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert set(deciding_files(arguments, (), tmp_path)) == expected


def test_an_interrupted_command_takes_its_children_with_it(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGUSR1, interrupt)
    with pytest.raises(KeyboardInterrupt):
        _run(["sh", "-c", "sleep 600 & echo $!; sleep 0.2; kill -USR1 $PPID; wait"], Device(), tmp_path / "log")
    signal.signal(signal.SIGUSR1, before)
    child, deadline = int((tmp_path / "log").read_text()), time.monotonic() + 30
    while any(each.pid == child and each.info["status"] != "zombie" for each in psutil.process_iter(["status"])):
        assert time.monotonic() < deadline
