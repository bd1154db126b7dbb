import csv
import json
import tracemalloc
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from queue_clips import EXIT, FPS, SIZE, ZONE, boxes_at, detect, make_queue, write_cameras

import ablate
from ablate import Detections, InputError, Tracker
from ablate.video.crossings import Visit
from ablate.video.layout import Camera
from ablate.video.queues import CameraCount, History
from ablate.video.tracker import Frame
from ablate.video.waits import Waits


def count(folder, frames, top=None, **camera):
    result = ablate.queue(write_cameras(folder, frames, top, **camera), folder / "out")
    texts = {name: Path(path).read_text().splitlines() for name, path in result["files"].items()}
    tables = {name: list(csv.DictReader(texts[name])) for name in ("people", "waits", "crossings")}
    return result, tables | {"events": [json.loads(line) for line in texts["events"]]}


def scripted(seconds, *people):
    """Each person is (times, xs, y): they walk between those, and are out of sight before and after."""
    for now in np.arange(seconds * FPS) / FPS:
        shown = [boxes_at(np.interp(now, times, xs), y) for times, xs, y in people if times[0] <= now <= times[-1]]
        yield Detections(np.reshape(shown, (-1, 4)))


def visitor(enters, leaves, spot=200, y=270):
    """Over the zone's left side and back."""
    walk = (spot - 100) / 80
    return [enters - 1, enters + walk, leaves - walk, leaves + 1], [20, spot, spot, 20], y


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_a_generated_queue_gives_its_waits_and_counts_nobody_twice(tmp_path, seed):
    queue = make_queue(seed, seconds=400, service=6)
    result, tables = count(tmp_path, detect(queue.truth(), seed))
    (zone,), (line,) = result["zones"], result["lines"]
    assert zone["wait"]["mean"] == pytest.approx(queue.mean_wait, rel=0.1)
    inside = ((queue.paths >= ZONE[0][0]) & (queue.paths <= ZONE[1][0])).sum(axis=1)
    assert zone["people"]["mean"] == pytest.approx(inside.mean(), rel=0.05)
    true_times = (queue.paths > EXIT[0][0]).argmax(axis=0) / FPS
    whose = Counter(np.abs(true_times - float(row["seconds"])).argmin() for row in tables["crossings"])
    assert max(whose.values()) == 1 and line["backward"] == 0 and 0.9 * queue.exits <= line["forward"] <= queue.exits


def test_scripted_visits_give_their_waits_and_a_passer_by_gives_none(tmp_path):
    passer_by = [40, 41.7, 43.4], [20, 160, 20], 270
    result, tables = count(tmp_path, scripted(50, visitor(3, 33, 400), visitor(8, 20), passer_by, ([49], [20], 270)))
    assert [float(row["wait"]) for row in tables["waits"]] == pytest.approx([12, 30], abs=0.25)
    wait = result["zones"][0]["wait"]
    assert (wait["mean"], wait["censored_share"], wait["method"]) == (pytest.approx(21, abs=0.2), 0, "kaplan_meier")
    assert [int(tables["people"][second]["people"]) for second in (1, 5, 10, 25, 36)] == [0, 1, 2, 1, 0]


def test_those_there_at_the_start_or_the_end_do_not_shorten_the_wait(tmp_path):
    people = visitor(-17, 5, 300), visitor(10, 30, 300), visitor(32, 52, 300), visitor(54, 74, 300)
    result, tables = count(tmp_path, scripted(60, *people))
    assert [(row["began"], row["ended"]) for row in tables["waits"]][::3] == [("cut", "seen"), ("seen", "cut")]
    assert result["zones"][0]["wait"]["mean"] == pytest.approx(20, abs=0.2)


def test_the_mean_is_unbiased_where_most_long_waits_are_cut_off():
    rng, waits = np.random.default_rng(0), Waits(False)
    starts, lengths = rng.uniform(-400, 200, 60_000), rng.gamma(3, 20, 60_000)
    whole = []
    for start, end in zip(starts.tolist(), (starts + lengths).tolist(), strict=True):
        if end > 0:
            waits.add(
                Visit(0, max(start, 0), min(end, 200), "seen" if start > 0 else "cut", "seen" if end < 200 else "cut")
            )
            whole += [end - start] * (start > 0 and end < 200)
    summary = waits.summary()
    assert np.mean(whole) < 53
    assert [summary["mean"], summary["median"]] == pytest.approx([60, np.median(lengths)], rel=0.02)


def test_littles_law_serves_where_no_wait_is_seen_whole():
    waits = Waits(False)
    for start in range(-95, 50, 10):  # one joins every 10 s and stays for 100, and 50 s are seen
        waits.add(
            Visit(
                0, max(start, 0), min(start + 100, 50), "seen" if start > 0 else "cut", "seen" if start < -50 else "cut"
            )
        )
    assert (waits.summary()["mean"], waits.summary()["method"]) == (100, "little")


def test_a_newcomers_wait_follows_the_rate_of_service_and_ignores_idle_time(tmp_path):
    served = [visitor(22 + at, 30 + 10 * at, 160 + 45 * at, 220 + 20 * at) for at in range(6)]
    _, tables = count(tmp_path, scripted(62, *served))
    assert tables["people"][25]["wait_now"] == ""
    assert float(tables["people"][61]["wait_now"]) == pytest.approx(30, rel=0.05)  # two ahead, and 10 s for each


def test_people_who_appear_and_vanish_inside_are_taken_to_use_a_door(tmp_path):
    people = [([2 + 6 * at, 12 + 6 * at], [300 + 200 * (at % 3)] * 2, 270) for at in range(9)]
    wait = count(tmp_path, scripted(70, *people, ([69], [20], 270)))[0]["zones"][0]["wait"]
    assert wait["doors"] and wait["mean"] == pytest.approx(10, abs=0.1)


def test_someone_who_stands_on_a_border_makes_one_visit_and_one_crossing(tmp_path):
    standing = [0, 3, 33, 34, 64, 66], [900, 1100, 1100, 1160, 1160, 1270], 270
    truth = (Detections(found.boxes, extras={"track": [1] * len(found)}) for found in scripted(68, standing))
    result, tables = count(tmp_path, detect(truth, 0))
    assert len(tables["waits"]) == 1 and (result["lines"][0]["forward"], result["lines"][0]["backward"]) == (1, 0)


def test_a_line_counts_both_ways_and_only_between_its_ends(tmp_path):
    there_and_back, around = ([0, 3, 6], [1050, 1250, 1050], 270), ([0, 3], [1050, 1250], 120)
    _, tables = count(tmp_path, scripted(8, there_and_back, around))
    assert [row["direction"] for row in tables["crossings"]] == ["forward", "backward"]
    assert [float(row["seconds"]) for row in tables["crossings"]] == pytest.approx([1.65, 4.35], abs=0.2)


@pytest.mark.parametrize("y", [270, 359])
def test_someone_who_is_hidden_now_and_then_makes_one_visit_also_at_the_frames_edge(tmp_path, y):
    frames = list(scripted(70, visitor(2, 68, y=y)))
    frames[200:214] = frames[400:414] = [Detections.empty()] * 14
    _, tables = count(tmp_path, frames, zones={"till": [[100, 200], [1100, 200], [1100, 360], [100, 360]]})
    assert [float(row["wait"]) for row in tables["waits"]] == pytest.approx([66], abs=0.25)


def test_only_someone_who_walks_over_the_frames_edge_comes_or_goes_there(tmp_path):
    walks, stands = ([2, 6, 10, 14], [10, 330, 330, 10], 200), ([5, 12], [900, 900], 359)
    everywhere = {"all": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    _, tables = count(tmp_path, scripted(20, walks, stands, ([19], [20], 270)), zones=everywhere)
    assert [(row["began"], row["ended"]) for row in tables["waits"]] == [("hidden", "hidden"), ("seen", "seen")]


def test_a_line_at_the_frames_edge_counts_those_near_the_camera(tmp_path):
    ys = np.r_[np.arange(280, 460, 6), [np.nan] * 50, np.arange(460, 280, -6)]
    frames = (Detections([[600, y - 220, 680, min(y, 360)]] if np.isfinite(y) else []) for y in ys)
    _, tables = count(tmp_path, frames, lines={"door": [[0, 0.97], [1, 0.97]]})
    assert [row["direction"] for row in tables["crossings"]] == ["forward", "backward"]


def test_a_stuck_queue_raises_the_alarm_and_one_passer_by_does_not_set_its_wait(tmp_path):
    stuck = [([0, 60], [x, x], 330) for x in range(400, 900, 100)]
    zones = {"till": {"polygon": ZONE, "rules": [{"wait_over": 30}]}}
    result, tables = count(tmp_path, scripted(60, *stuck, visitor(45, 49)), zones=zones)
    assert [(event["event"], event["seconds"]) for event in tables["events"]] == [("alert", pytest.approx(30, abs=0.2))]
    assert result["zones"][0]["wait"]["mean"] > 60 and result["zones"][0]["wait"]["median"] is None


def test_a_streams_log_and_other_files_are_never_replaced(tmp_path):
    for _ in range(2):
        people = count(tmp_path, scripted(2, visitor(-5, 9)))[1]["people"]
    assert len(people) == 2
    logged = (tmp_path / "out/people.csv").read_text() + "shop,till,0.0,2030-01-01T10:00:00+00:00,1,\n"
    for text in (logged, "name,age\n"):
        (tmp_path / "out/people.csv").write_text(text)
        with pytest.raises(InputError, match="would be replaced"):
            count(tmp_path, scripted(2, visitor(-5, 9)))
        assert (tmp_path / "out/people.csv").read_text() == text


def test_a_mistake_is_reported_at_its_own_line(tmp_path):
    lines = [
        "cameras:",
        "  a:",
        "    source: x",
        "    zones:",
        "      b:",
        f"        polygon: {ZONE}",
        "        settel: 2",
    ]
    (tmp_path / "c.yaml").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r'c.yaml:7: unknown key "cameras.a.zones.b.settel". Did you mean "settle"'):
        ablate.queue(tmp_path / "c.yaml")


def test_someone_who_is_lost_while_walking_away_is_not_found_again_behind(tmp_path):
    leaves, appears = ([0, 2], [1030, 1210], 270), ([3, 9], [1060, 1060], 270)
    _, tables = count(tmp_path, scripted(9, leaves, appears), zones={})
    assert [row["direction"] for row in tables["crossings"]] == ["forward"]


def test_a_rule_fires_once_it_has_held_and_clears_once(tmp_path):
    people = visitor(2, 90, 400), visitor(10, 25), visitor(30, 70), visitor(73, 80)
    rule = {"more_than": 1, "for": "0.5 min"}
    _, tables = count(tmp_path, scripted(95, *people), zones={"=till": {"polygon": ZONE, "rules": [rule]}})
    assert [(event["event"], event["people"]) for event in tables["events"]] == [("alert", 2), ("cleared", 1)]
    assert [event["seconds"] for event in tables["events"]] == pytest.approx([61, 86], abs=0.3)
    assert tables["events"][0]["rule"] == "more than 1 people for 30 s" and tables["people"][0]["zone"] == "'=till"


def test_the_chart_and_the_preview_show_the_zones(tmp_path):
    zones = {"<b>till</b>": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]}
    result, _ = count(tmp_path, scripted(2, visitor(-5, 9)), zones=zones, lines={})
    chart = Path(result["files"]["chart"]).read_text()
    assert "&lt;b&gt;till" in chart and "<polyline" in chart
    picture = cv2.imread(ablate.preview_zones(tmp_path / "cameras.yaml", tmp_path)["shop"]).astype(int)
    assert np.ptp(picture[200, 300]) < 5 and np.ptp(picture[200, 1100]) > 40  # grey outside, and tinted inside


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"zones": {"a": [[0, 0], [1, 1], [1, 0], [0, 1]]}}, "sides cross"),
        ({"zones": {"a": [[0, 0], [0.5, 0.5], [1, 1]]}}, "enclose nothing"),
        ({"zones": {"a": [[0, 0], [1.2, 0], [1, 1]]}}, "shares of the frame"),
        ({"zones": {"a": {"polygon": ZONE, "rules": [{"for": 3}]}}}, "one of more_than"),
        ({"zones": {"a": {"polygon": ZONE, "rules": [{"more_then": 3}]}}}, 'Did you mean "more_than"'),
        ({"zones": {"a": {"polygon": ZONE, "rules": [{"more_than": 3, "for": "soon"}]}}}, "such as `30 s`"),
        ({"lines": {"a": [[0, 0], [0, 0]]}}, "two different ends"),
        ({"zones": {}, "lines": {}}, "nothing to count"),
        ({"fps": None}, "Add `fps`"),
        ({"size": None}, "Add `size"),
        ({"track": {"max_age": 3}}, 'Did you mean "max_gap"'),
        ({"source": "gone.mp4"}, "no such file"),
    ],
)
def test_a_wrong_cameras_file_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=rf"cameras.yaml:\d+: .*{message}"):
        count(tmp_path, scripted(1, visitor(-5, 9)), **change)


def test_cameras_share_the_keys_at_the_top_and_may_change_them(tmp_path):
    file = write_cameras(tmp_path, scripted(5, visitor(-5, 9)))
    camera = yaml.safe_load(file.read_text())["cameras"]["shop"]
    (tmp_path / "tracker.yaml").write_text("max_gap: 2\niou: 0.25\n")
    cameras = {
        "a": camera,
        "b": camera
        | {"track": {"iou": 0.4}, "anchor": "centre", "zones": {"till": [[0, 0], [999, 0], [999, 250], [0, 250]]}},
    }
    file.write_text(yaml.safe_dump({"track": "tracker.yaml", "cameras": cameras}))
    result = ablate.queue(file, tmp_path / "out")
    assert [(each["settings"]["max_gap"], each["settings"]["iou"]) for each in result["cameras"]] == [
        (2, 0.25),
        (2, 0.4),
    ]
    assert [zone["people"]["max"] for zone in result["zones"]] == [1, 1]


def test_a_history_stays_short_and_keeps_its_mean():
    history = History()
    for second in range(20_000):
        history.add(second, second % 7, None, 0)
    assert len(history.points) < 1001 and np.mean([point[1] for point in history.points]) == pytest.approx(3, abs=0.01)


@pytest.mark.slow
def test_memory_stays_flat_over_hours():
    clip, fps, held = list(detect(list(make_queue(0, seconds=120).truth())[::5], 0, fps=2)), 2, []

    def frames():
        for index in range(3 * 3600 * fps):
            if index % (3600 * fps) == 3600 * fps - 1:
                held.append(tracemalloc.get_traced_memory()[0])
                tracemalloc.start()
            yield Frame(index + 1, index / fps, SIZE), clip[index % len(clip)]

    camera = CameraCount(Camera(zones={"till": ZONE}, lines={"exit": EXIT}), 1.0, lambda table, row: None)
    try:
        camera.follow(Tracker(fps).follow_frames(frames()))
    finally:
        tracemalloc.stop()
    assert camera.zones[0].waits.summary()["visits"] > 500 and held[2] - held[1] < 200_000
