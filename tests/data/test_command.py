import json

import label_files as files
import pytest
from typer.testing import CliRunner

from ablate.api.data import describe_data
from ablate.cli.main import app
from ablate.data.pixels import read_image


def test_json_describes_the_data_and_the_sheet_shows_its_boxes(tmp_path):
    files.mot(tmp_path / "set")
    result = CliRunner().invoke(app, ["data", str(tmp_path / "set"), "--json", "--sheet", str(tmp_path / "s.png")])
    found = json.loads(result.stdout)
    assert (found["format"], found["images"], found["boxes"], found["empty_images"]) == ("mot", 3, 5, 1)
    assert found["classes"] == [{"id": 1, "name": "person", "objects": 5}]
    assert found["occluded_share"] == 1
    assert found["size_shares"] == {"small": 0.6, "medium": 0.4, "large": 0}
    red, green, _ = read_image(tmp_path / "s.png")[20 + 48 : 20 + 192, 24].T  # the first box's left side, at 2.4x
    assert (green == 255).all() and (red < 60).all()


def test_crowding_and_anchor_coverage(tmp_path):
    # At 640, the first is a stock anchor, the second overlaps it by 0.6, and the third is too small for any.
    rows = "".join(f"a.jpg,{box},can,640,480\n" for box in ("4,4,36,36", "12,4,44,36", "100,100,106,106"))
    found = describe_data(files.save(tmp_path / "boxes.csv", rows))
    assert found["crowding"]["iou_over_0.5"] == pytest.approx(2 / 3)
    assert found["anchor_coverage"][1] == pytest.approx({"size": 640, "matched": 2 / 3, "under_8_px": 1 / 3})
    assert found["contact_sheet"] is None
    assert "missing" in found["not_trainable"]


def test_names_are_printed_as_text(tmp_path):
    path = files.save(tmp_path / "boxes.csv", "a\x1b[2J.jpg,1,2,30,40,[bold]can[/]\n")
    printed = CliRunner().invoke(app, ["data", str(path)]).stdout
    assert "[bold]can[/]" in printed
    assert "[2J.jpg is missing" in printed and "\x1b" not in printed
