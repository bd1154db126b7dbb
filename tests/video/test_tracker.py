import numpy as np
import pytest
from queue_clips import FPS, boxes_at, detect, make_queue
from scipy.optimize import linear_sum_assignment

import ablate
from ablate import Detections, InputError, Tracker
from ablate.boxes.overlap import iou_matrix


def textbook_sort(frames):
    """SORT with the full matrices of its filter. Yields {id: box} per frame."""
    move, look = np.eye(7) + np.eye(7, k=4), np.eye(4, 7)
    noise, drift = np.diag([1, 1, 10, 10]), np.diag([1, 1, 1, 1, 0.01, 0.01, 0.0001])

    def measured(box):
        width, height = box[2:] - box[:2]
        return np.array([*(box[:2] + box[2:]) / 2, width * height, width / height])

    def box_of(x):
        half = np.array([np.sqrt(x[2] * x[3]), np.sqrt(x[2] / x[3])]) / 2
        return np.r_[x[:2] - half, x[:2] + half]

    tracks, born = [], 0
    for number, found in enumerate(frames, 1):
        boxes = found.boxes.astype(float)
        for t in tracks:
            t["x"][6] *= t["x"][2] + t["x"][6] > 0
            t.update(x=move @ t["x"], P=move @ t["P"] @ move.T + drift, streak=t["streak"] * (not t["missed"]))
            t["missed"] += 1
        overlaps = iou_matrix(np.reshape([box_of(t["x"]) for t in tracks], (-1, 4)), boxes)
        pairs = {d: t for t, d in zip(*linear_sum_assignment(-overlaps), strict=True) if overlaps[t, d] >= 0.3}
        for index, box in enumerate(boxes):
            if index in pairs:
                t = tracks[pairs[index]]
                gain = t["P"] @ look.T @ np.linalg.inv(look @ t["P"] @ look.T + noise)
                t.update(x=t["x"] + gain @ (measured(box) - look @ t["x"]), P=(np.eye(7) - gain @ look) @ t["P"])
                t.update(missed=0, streak=t["streak"] + 1)
            else:
                born += 1
                start = {"x": np.r_[measured(box), 0, 0, 0], "P": np.diag([10.0] * 4 + [1e4] * 3)}
                tracks.append({"id": born, "missed": 0, "streak": 0} | start)
        yield {t["id"]: box_of(t["x"]) for t in tracks if not t["missed"] and (t["streak"] >= 3 or number <= 3)}
        tracks = [t for t in tracks if t["missed"] <= 1]


def walker(frames, missing=(), scores=None):
    return [
        Detections.empty() if at in missing else Detections(boxes_at(100 + 3 * at, 200), [(scores or {}).get(at, 0.9)])
        for at in range(frames)
    ]


def ids_of(results):
    return [found.extras["track"].tolist() for found in results]


def test_the_published_preset_is_the_textbook_filter():
    frames = list(detect(make_queue(0, seconds=15).truth(), 0, blink=0.1))
    tracker, compared = Tracker(preset="sort"), 0
    for found, expected in zip(frames, textbook_sort(frames), strict=True):
        ours = tracker.update(found)
        assert ours.extras["track"].tolist() == list(expected)
        np.testing.assert_allclose(ours.boxes, np.reshape(list(expected.values()), (-1, 4)), atol=1e-2)
        compared += len(ours)
    assert compared > 200


def test_published_sort_turns_a_blink_into_three_frames():
    assert ids_of(Tracker(preset="sort").follow(walker(14, {8}))) == [[1]] * 8 + [[]] * 3 + [[1]] * 3


@pytest.mark.parametrize("fps", [10, 25, 29.97])
def test_a_gap_of_max_gap_is_bridged_and_one_frame_more_is_not(fps):
    gap = round(fps)
    bridged = list(Tracker(fps, max_gap=1, smooth=False).follow(walker(70, range(15, 15 + gap))))
    assert ids_of(bridged) == [[1]] * 70
    np.testing.assert_allclose([found.boxes for found in bridged], [found.boxes for found in walker(70)], atol=1e-3)
    assert [at for at, found in enumerate(bridged) if found.extras["bridged"][0]] == list(range(15, 15 + gap))
    broken = ids_of(Tracker(fps, max_gap=1).follow(walker(70, range(15, 16 + gap))))
    assert broken == [[1]] * 15 + [[]] * (gap + 1) + [[2]] * (54 - gap)


def test_short_tracks_are_dropped_and_others_are_shown_from_their_first_box():
    def shown(frames):
        return sum(map(len, Tracker(FPS, min_length=1).follow(walker(40, {*range(5), *range(5 + frames, 40)}))))

    assert [shown(frames) for frames in (1, 10, 11, 20)] == [0, 0, 11, 20]


def test_weak_boxes_continue_a_track_and_start_none():
    fading = walker(60, scores=dict.fromkeys(range(20, 45), 0.2))
    assert ids_of(Tracker(FPS).follow(fading)) == [[1]] * 60
    assert ids_of(Tracker(FPS, second_pass=False).follow(fading)) == [[1]] * 20 + [[]] * 25 + [[2]] * 15
    assert ids_of(Tracker(FPS).follow(walker(20, scores=dict.fromkeys(range(20), 0.2)))) == [[]] * 20


def test_a_track_keeps_to_its_class_and_skips_boxes_without_area():
    boxes = [[0, 0, 10, 10], [5, 5, 5, 9], [0, 0, np.inf, 4], [np.nan, 0, 4, 4]]
    frames = [Detections(boxes, labels=[at // 10] * 4) for at in range(20)]
    assert ids_of(Tracker(FPS).follow(frames)) == [[1]] * 10 + [[2]] * 10


def test_bad_settings_and_too_many_boxes_are_refused():
    with pytest.raises(InputError, match='Did you mean "max_gap"'):
        Tracker(max_gaps=2)
    with pytest.raises(InputError, match="limit is 5,000"):
        Tracker().update(Detections(np.tile([0, 0, 1, 1], (5001, 1))))


def test_published_sort_reaches_its_published_mota(shared_data, tmp_path):
    campus = shared_data / "outputs/TUD-Campus"
    ablate.track(campus, tmp_path / "tracks.txt", detections=campus / "det/det.txt", set={"preset": "sort"})
    result = ablate.evaluate(campus, tmp_path / "tracks.txt", tracks=True)
    assert result["mota"] == pytest.approx(0.627, abs=5e-4)
