"""`ablate eval` and `ablate fuse`, on files."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from box_samples import as_coco, awkward_scene, run_pycocotools

import ablate
from ablate.api.fuse import fuse_files
from ablate.cli.main import main


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs the command in this process, and gives its exit code, stdout and stderr."""
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ablate", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def files(tmp_path):
    """A truth whose images are not in the order of their ids, its detections, and a worse system's."""
    content, results = as_coco(*awkward_scene(3, images=60))
    content["images"].reverse()
    content["categories"][0]["name"] = "[bold]\x1b[2Jcan"
    for name, value in {"truth": content, "good": results, "poor": results[::2]}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(value))
    return tmp_path / "truth.json", tmp_path / "good.json", tmp_path / "poor.json"


def test_eval_equals_pycocotools_and_prints_only_json(command, files):
    code, printed, _ = command("eval", *files[:2], "--json")
    content, results = (json.loads(path.read_text()) for path in files[:2])
    precision = run_pycocotools(content, results, "bbox", [999]).eval["precision"][:, :, :2, 0]
    result = json.loads(printed)
    assert code == 0
    assert (result["ap"], result["ap50"]) == pytest.approx((precision.mean(), precision[0].mean()), abs=1e-9)
    assert [one["ap"] for one in result["classes"]] == pytest.approx(precision.mean(axis=(0, 1, 3)))
    assert result["errors"]["found"] + result["errors"]["missed"] == result["objects"]


def test_eval_compares_two_outputs(command, files):
    truth, good, poor = files
    result = ablate.evaluate(truth, poor, good, metrics=["ar", "count_mae"], threshold=0.05)
    recall = result["differences"]["ar"]
    assert recall["low"] < recall["delta"] == result["ar"] - result["baseline"]["ar"] < recall["high"] < 0
    assert [one["verdict"] for one in result["differences"].values()] == ["worse", "better"]  # it repeats fewer boxes
    itself = ablate.evaluate(truth, good, good)["differences"]
    assert itself == {"ap": {"delta": 0, "low": 0, "high": 0, "verdict": "unclear"}}
    _, printed, _ = command("eval", truth, poor, good, "--metric", "ar/class1")
    assert "AR of class1" in printed and "worse" in printed and "[bold]?[2Jcan" in printed


def test_one_group_of_images_gives_no_interval():
    data, found = awkward_scene(3)
    data = replace(data, images=tuple(replace(image, group="clip") for image in data.images))
    difference = ablate.evaluate(data, list(data.objects), found)["differences"]["ap"]
    assert difference["delta"] > 0 and (difference["low"], difference["verdict"]) == (None, "unclear")


def test_fuse_writes_what_eval_reads(command, files, tmp_path):
    truth, good, poor = files
    assert command("fuse", good, poor, "--weights", "2,1", "--iou", 0.6, "-o", tmp_path / "fused.json")[0] == 0
    data, found = awkward_scene(3, images=60)
    halves = found.where(np.arange(len(found.flat)) % 2 == 0)
    expected = [ablate.fuse(pair, weights=[2, 1], iou=0.6) for pair in zip(found, halves, strict=True)]
    assert ablate.evaluate(truth, tmp_path / "fused.json")["ap"] == pytest.approx(ablate.evaluate(data, expected)["ap"])


def test_scores_on_another_scale_are_refused_until_rescaled(command, tmp_path):
    source, output = tmp_path / "det.txt", tmp_path / "fused.json"
    source.write_text("1,-1,10,10,20,20,80,-1,-1,-1\n1,-1,50,10,20,20,20,-1,-1,-1\n1,-1,90,10,20,20,35,-1,-1,-1\n")
    code, _, warned = command("fuse", source, "-o", output)
    assert code == 2 and "from 20 to 80" in warned and "--rescale" in warned
    command("fuse", source, "-o", output, "--rescale")
    assert [row["score"] for row in json.loads(output.read_text())["annotations"]] == [1, 0.25, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval truth.json good.json --metric map", 'Did you mean "ap"'),
        ("eval truth.json good.json --metric ap/clas1", 'Did you mean "class1"'),
        ("eval truth.json good.json --metric wider_hard", "needs WIDER FACE's"),
        ("eval truth.json good.json poor.json --metric ap/class2", "undefined"),
        ("eval truth.json good.json --threshold nan", "must be a number"),
        ("fuse good.json poor.json --weights 2:1 -o out.json", "such as 2,1"),
        ("fuse good.json poor.json --weights 2 -o out.json", "one weight for each"),
        ("fuse good.json poor.json -o good.json", "that is an input"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(command, files, monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, printed, warned = command(*arguments.split())
    assert (code, printed) == (2, "") and message in warned
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


ADL = "cameras/ADL-Rundle-6"


@pytest.mark.parametrize(
    ("truth", "detections", "expected"),
    [
        ("outputs/retail/CAPG_truth.csv", "outputs/retail/CAPG_detections.csv", {"ap": 0.31269, "ap50": 0.76713}),
        (
            "outputs/coco100/truth.json",
            "outputs/coco100/detections.json",
            {"ap": 0.50365, "ap50": 0.69697, "ap75": 0.57167},
        ),
        (ADL, f"{ADL}/det/Yolov5l/det.txt", {"ap": 0.36019, "ap50": 0.67319}),
        (ADL, f"{ADL}/det/Yolov5s/det.txt", {"ap": 0.20419, "ap50": 0.42331}),
    ],
)
def test_reference_values(shared_data, truth, detections, expected):
    result = ablate.evaluate(shared_data / truth, shared_data / detections)
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_reference_values_of_fusion_with_duplicates_kept(shared_data, tmp_path):
    inputs = [shared_data / ADL / "det" / name / "det.txt" for name in ("Yolov5l", "Yolov5s")]
    (problem,) = fuse_files(inputs, tmp_path / "fused.txt", weights=[2, 1])["problems"]
    result = ablate.evaluate(shared_data / ADL, tmp_path / "fused.txt")
    assert (result["ap"], result["ap50"]) == pytest.approx((0.37572, 0.68089), abs=1e-4)
    assert "duplicate" in problem["message"]


def test_classes_that_do_not_match_point_to_merging(shared_data):
    pair = [shared_data / f"outputs/retail/TobaccoShelves_{name}.csv" for name in ("truth", "detections")]
    with pytest.raises(ablate.InputError, match="--merge-classes"):
        ablate.evaluate(*pair)
    result = ablate.evaluate(*pair, merge_classes=True)
    assert (result["ap"], result["ap50"]) == pytest.approx((0.10766, 0.4421), abs=1e-4)


def test_fddb_is_near_the_official_tool(shared_data):
    """That tool rasterises the shapes on the images, which this sample lacks."""
    folder = shared_data / "outputs/fddb"
    result = ablate.evaluate(folder / "ellipseList.txt", folder / "predict.txt")
    official = [np.loadtxt(folder / f"temp{name}ROC.txt")[0, 0] for name in ("Disc", "Cont")]
    assert [result["fddb_discrete"], result["fddb_continuous"]] == pytest.approx(official, abs=0.001)
