import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from learning import picture, write_camera, write_fixed_camera, write_study
from simulated import SIZE

from ablate import load_dataset
from ablate.api.distilling import distill
from ablate.data.sources import Source
from ablate.data.unlabelled import MODEL_LABELLED, encoded_frames
from ablate.errors import InputError
from ablate.store.store import Store
from ablate.study.splits import load_splits
from ablate.study.study import load_study


@pytest.mark.slow
def test_a_student_learns_from_frames_but_not_from_held_out_ones(site):
    frames = site.folder / "frames"
    frames.mkdir()
    door = load_dataset(site.cameras / "door")
    held_out, trained = ([int(image.id) for image in door.split(name).images] for name in ("val", "train"))
    pictures = [picture(0, n) for n in [*range(100, 120), trained[0], held_out[0]]] + [picture(0, held_out[1], True)]
    for at, pixels in enumerate(pictures):
        cv2.imwrite(str(frames / f"{at}.png"), pixels)
    (frames / "broken.jpg").write_text("no image")
    study = write_study(site.folder, site.cameras / "door", name="small", base={"model.quality": 0.6})

    def run(place):
        return distill(study, "models:/people@champion", place, results=site.results, trust_code=True)

    summary = run(frames)
    counts = summary["model_labelled"]
    assert [counts[name] for name in ("frames", "like_held_out", "labelled", "unreadable")] == [20, 2, 1, 1]
    assert summary["name"] == "small-distilled"
    assert [(effect["factor"], effect["level"]) for effect in summary["effects"]] == [("frames", "model-labelled")]
    assert summary["data"]["images"] == {"train": len(trained), "val": len(held_out)}
    assert len({trial["training"] for trial in summary["trials"]}) == 2

    labels = load_dataset(counts["labels"])
    assert (len(labels), len(labels.objects.flat)) == (20, counts["boxes"])
    assert any(row["iscrowd"] for row in json.loads(Path(counts["labels"]).read_text())["annotations"])
    assert run(frames)["trainings"] == {"run": 0, "reused": 2}
    with pytest.raises(InputError, match="every frame"):
        run(frames / "22.png")
    other = write_camera(site.folder / "other", 0, trained[:5])
    study = write_study(
        site.folder, [{"path": str(other), "split": "val"}, {"path": str(write_camera(site.folder / "more", 1))}]
    )
    with pytest.raises(InputError, match="trained on 5 of"):
        run(frames)


def test_frames_of_a_fixed_camera_are_trained_on(tmp_path):
    door = [write_fixed_camera(tmp_path / name, span) for name, span in (("a", range(8)), ("b", range(8, 12)))]
    sources = (Source(path=door[0], split="train"), Source(path=door[1], split="val"))
    sources += (Source(path=write_camera(tmp_path / "till", 1, range(30))),)
    frames = Source(path=write_fixed_camera(tmp_path / "c", range(20, 26)), split="train", camera=MODEL_LABELLED)
    study = write_study(tmp_path, [source.model_dump(mode="json") for source in sources])
    splits = load_splits(load_study(study), Store(tmp_path / "store"))
    without, added = (len(splits.trained[splits.training_set(each, 1)]) for each in (None, (*sources, frames)))
    assert added - without == 6


def test_a_video_gives_one_frame_in_so_many_seconds(tmp_path):
    writer = cv2.VideoWriter(str(video := tmp_path / "door.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, SIZE)
    for frame in range(25):
        writer.write(np.full((*SIZE[::-1], 3), 10 * frame, np.uint8))
    writer.release()
    greys = [cv2.imdecode(np.frombuffer(content, np.uint8), 0).mean() for _, content in encoded_frames(video, 1)]
    assert greys == pytest.approx([0, 100, 200], abs=3)
    assert len(list(encoded_frames(video, 0))) == 25
