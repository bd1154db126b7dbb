import json
import os
import subprocess
import sys

import numpy as np
import pytest
from queue_clips import boxes_at, write_mot

import ablate
from ablate import Detections, InputError
from ablate.data.detections_file import align_to_truth, read_detections
from ablate.metrics.matches import as_tracked, match

TRACKEVAL = """
import json, sys, trackeval
root, out = sys.argv[1], {}
config = dict(GT_FOLDER=root + "/truth", TRACKERS_FOLDER=root, TRACKERS_TO_EVAL=["tracks"], TRACKER_SUB_FOLDER="")
data = trackeval.datasets.MotChallenge2DBox(config | dict(SKIP_SPLIT_FOL=True, SEQ_INFO=dict.fromkeys("ab")))
clips = {s: data.get_preprocessed_seq_data(data.get_raw_seq_data("tracks", s), "pedestrian") for s in "ab"}
for metric in trackeval.metrics.HOTA(), trackeval.metrics.CLEAR(), trackeval.metrics.Identity():
    both = metric.combine_sequences({name: metric.eval_sequence(clip) for name, clip in clips.items()})
    out |= {name.lower(): float(value.mean() if hasattr(value, "mean") else value) for name, value in both.items()}
print(json.dumps(out))
"""
# What TrackEval 1.3.0 gives for `crowded_clips` with the seed 0.
KNOWN = {
    "hota": 0.360841,
    "deta": 0.4640769,
    "assa": 0.2831397,
    "idf1": 0.4835979,
    "mota": 0.2092199,
    "motp": 0.7687358,
}


def crowded_clips(folder, seed, frames=60):
    """Two sequences with distractors, occluders, unscored people and empty frames, and tracks that swap and stray."""
    rng = np.random.default_rng(seed)
    kinds = [(1, 1)] * 8 + [(0, 1), (0, 7), (0, 8), (0, 12), (0, 9), (0, 3)]
    for name in "ab":
        places = rng.uniform(100, 190, (len(kinds), 2)) + rng.normal(0, 2, (frames, len(kinds), 2)).cumsum(axis=0)
        ids, truth, tracks = np.arange(len(kinds)), [], []
        for frame, place in enumerate(places, 1):
            boxes, there = boxes_at(*place.T), (rng.random(len(kinds)) < 0.9) & (frame != 20)
            sizes = boxes[:, 2:] - boxes[:, :2] + rng.normal(0, 1, (len(kinds), 2))  # equal ones would tie
            truth += [[frame, at + 1, *boxes[at, :2], *sizes[at], *kinds[at], 1] for at in np.flatnonzero(there)]
            swapped = rng.choice(len(ids), 2 * (rng.random() < 0.2), replace=False)
            ids[swapped] = ids[swapped[::-1]]
            found = Detections(boxes + rng.normal(0, 4, boxes.shape), extras={"track": ids.copy()})
            tracks.append(found[(rng.random(len(kinds)) < 0.8) & (frame != 30)])
        (folder / "truth" / name / "gt").mkdir(parents=True)
        np.savetxt(folder / "truth" / name / "gt/gt.txt", truth, "%.6g", ",")
        (folder / "truth" / name / "seqinfo.ini").write_text(f"[Sequence]\nname={name}\nseqLength={frames}\n")
        write_mot(folder / f"tracks/{name}.txt", tracks)
    return folder / "truth", folder / "tracks"


def one_person(folder, ids):
    truth = [Detections(boxes_at(50 + at, 200), extras={"track": [1]}) for at in range(len(ids))]
    tracks = [
        Detections(np.repeat(t.boxes, len(own), 0), extras={"track": own}) for t, own in zip(truth, ids, strict=True)
    ]
    return write_mot(folder / "gt/gt.txt", truth, truth=True), write_mot(folder / "tracks.txt", tracks)


def test_a_track_whose_id_changes_halfway(tmp_path):
    result = ablate.evaluate(*one_person(tmp_path, [[1]] * 5 + [[2]] * 5), tracks=True)
    assert [result[name] for name in ("mota", "idf1", "hota", "switches")] == pytest.approx([0.9, 0.5, 0.5**0.5, 1])


def test_no_tracks_score_zero(tmp_path):
    result = ablate.evaluate(*one_person(tmp_path, [[]] * 5), tracks=True)
    assert [result[name] for name in ("mota", "idf1", "hota", "count_mae")] == [0, 0, 0, 1]


@pytest.mark.parametrize(("ids", "message"), [([[1], [4, 4]], "id 4 is given twice"), ([[-1]] * 2, "no track ids")])
def test_boxes_that_are_not_tracks_are_refused(tmp_path, ids, message):
    with pytest.raises(InputError, match=message):
        ablate.evaluate(*one_person(tmp_path, ids), tracks=True)


def test_trackevals_figures_on_crowded_clips(tmp_path):
    result = ablate.evaluate(*crowded_clips(tmp_path, 0), tracks=True)
    assert {name: result[name] for name in KNOWN} == pytest.approx(KNOWN, abs=1e-6)
    assert [sequence["images"] for sequence in result["sequences"]] == [60, 60]


@pytest.mark.skipif("TRACKEVAL_PATH" not in os.environ, reason="set TRACKEVAL_PATH: see docs/metrics.md")
@pytest.mark.parametrize("seed", range(3))
def test_against_trackeval_itself(tmp_path, seed):
    result = ablate.evaluate(*crowded_clips(tmp_path, seed), tracks=True)
    environment = os.environ | {"PYTHONPATH": os.environ["TRACKEVAL_PATH"]}
    printed = subprocess.check_output([sys.executable, "-c", TRACKEVAL, tmp_path], env=environment, text=True)
    theirs = json.loads(printed.splitlines()[-1])
    names = ("hota", "deta", "assa", "idf1", "mota", "motp")
    assert [result[name] for name in names] == pytest.approx([theirs[name] for name in names], abs=1e-6)


def test_a_draw_of_whole_clips_is_those_clips_scored_alone(tmp_path):
    truth, tracks = crowded_clips(tmp_path, 1)
    data, aligned = align_to_truth(ablate.load_dataset(truth), [read_detections(tracks)])
    matches = match(data, as_tracked(aligned.detections[0]))
    alone = ablate.evaluate(truth / "b", tracks / "b.txt", tracks=True)
    for name in ("hota", "idf1", "mota"):
        assert matches.resampled(name, np.repeat([[0, 1], [0, 2]], 60, axis=1)) == pytest.approx([alone[name]] * 2)


def test_reference_values(shared_data):
    folder = shared_data / "outputs/MOT17-09"
    result = ablate.evaluate(folder, folder / "tracks.txt", tracks=True)
    assert [result[name] for name in ("mota", "idf1", "hota")] == pytest.approx([0.7016, 0.72698, 0.61439], abs=1e-5)
