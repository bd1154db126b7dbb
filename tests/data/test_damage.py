"""Damaged files give a clear error or a sound result, never a traceback."""

import os
import random
import re

import label_files as files
import numpy as np
import pytest
from label_files import assert_boxes

from ablate.data.describing import describe
from ablate.data.detections_file import align_to_truth, read_detections, write_detections
from ablate.data.load import load_dataset
from ablate.errors import InputError

ROUNDS = int(os.environ.get("ABLATE_DAMAGE_ROUNDS", "40"))
TRUE_BOXES = np.array([box for own in files.BOXES for box in own])
NOT_NUMBERS = [b"nan", b"inf", b"-Infinity", b"1e999", b"abc", b"1.2.3", b"--4"]
JUNK = [*NOT_NUMBERS, b"", b"-1", b"0", b"1e30", b"9" * 30, b"null", b"[]", b"{}", b'"', b"\0", b"\xff", b"\n", b"\r"]
JUNK += [b",", b";", b"<", b"true", "²".encode(), b"../x", b'"\\ud800"', b'"a\\u0000"', b"x" * 5000, b"9" * 5000]


def damage(content, rng):
    start = rng.randrange(len(content))
    lines = content.split(b"\n")
    line = rng.randrange(len(lines))
    word = rng.choice(list(re.finditer(rb'"[^"\n]*"|[\w.]+', content)))
    return rng.choice(
        [
            content[:start],
            content[:start] + content[start + rng.randrange(1, 30) :],
            content[:start] + rng.randbytes(rng.randrange(1, 4)) + content[start + 1 :],
            content[:start] + rng.choice(JUNK) + content[start:],
            b"\n".join(lines[:line] + lines[line + 1 :]),
            b"\n".join(lines[: line + 1] + lines[line:]),
            *[content[: word.start()] + rng.choice(JUNK) + content[word.end() :]] * 6,
        ]
    )


def outcomes(path, read, seed):
    """What `read` gives for each damaged form of the file that it does not refuse."""
    content, rng = path.read_bytes(), random.Random(seed)
    for _ in range(ROUNDS):
        path.write_bytes(damage(content, rng))
        try:
            yield read()
        except InputError as error:
            assert str(error).startswith(os.sep), "an error names the file first"
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("write", "name"),
    [(write, "") for write in files.WRITERS] + [(files.yolo, "data.yaml"), (files.mot, "seqinfo.ini")],
)
def test_damaged_labels(tmp_path, write, name):
    path = write(tmp_path)
    for dataset in outcomes(tmp_path / name if name else path, lambda: load_dataset(tmp_path), write.__name__):
        flat = dataset.truth.flat
        assert np.isfinite(flat.boxes).all() and (flat.boxes[:, 2:] > flat.boxes[:, :2]).all()
        assert np.isfinite(flat.extras.get("keypoints", 0)).all()
        assert ((flat.labels < len(dataset.classes)) & ((flat.labels >= 0) | flat.extras["ignore"])).all()
        assert len({image.name for image in dataset.images}) == len(dataset) == len(dataset.truth)
        # One damaged spot changes at most one box, unless a problem says otherwise.
        changed = np.abs(flat.boxes[:, None] - TRUE_BOXES).max(axis=2).min(axis=1) > 1e-3
        assert changed.sum() <= 1 or dataset.problems
        assert describe(dataset)["boxes"] >= len(flat)


@pytest.mark.parametrize("write", files.WRITERS)
def test_a_coordinate_that_is_no_number_is_refused_with_its_line(tmp_path, write):
    path = write(tmp_path)
    content = path.read_bytes()
    # A number that belongs to a box in each format: of the last box, or of the first where there is one per file.
    *_, number = re.finditer(rb"\b(12[01]|130\.0|0\.6[45]\d*)\b(?!\.)", content)
    line = content.count(b"\n", 0, number.start()) + 1
    for junk in NOT_NUMBERS:
        path.write_bytes(content[: number.start()] + junk + content[number.end() :])
        with pytest.raises(InputError) as refusal:
            load_dataset(tmp_path)
        said = int(re.match(rf"{re.escape(str(path))}:(\d+):", str(refusal.value))[1])
        assert line - 4 * (write is files.coco) <= said <= line  # a JSON record is named by its first line


@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_split_whose_file_is_cut_short_is_not_passed_over(tmp_path, kept):
    path = files.coco(tmp_path)
    content = path.read_bytes()
    path.rename(path.with_name("train.json"))
    path.with_name("val.json").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(InputError, match=r"val\.json"):
        load_dataset(tmp_path)


def test_damaged_images(tmp_path):
    files.voc(tmp_path)
    for dataset in outcomes(tmp_path / "JPEGImages" / "000002.jpg", lambda: load_dataset(tmp_path), 0):
        assert_boxes(dataset.truth)
        assert dataset.images[1].digest or dataset.problems[0].kind == "unreadable_image"


@pytest.mark.parametrize("name", ["out.json", "out.csv", "out.txt", "yolo/000003.txt"])
def test_damaged_detections(tmp_path, name):
    files.mot(tmp_path / "set")
    truth, output = load_dataset(tmp_path / "set"), tmp_path / name.split("/")[0]
    write_detections(output, truth.images, truth.classes, truth.truth)
    path = next(output.rglob("000003.txt")) if output.is_dir() else output
    for _, aligned in outcomes(path, lambda: align_to_truth(truth, [read_detections(output)]), name):
        flat = aligned.detections[0].flat
        assert np.isfinite(flat.boxes).all() and np.isfinite(flat.scores).all()
        assert (flat.boxes[:, 2:] >= flat.boxes[:, :2]).all() and not flat.labels.any()
