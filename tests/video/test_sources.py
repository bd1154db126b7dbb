"""Files, folders, streams and webhooks. Every server here is our own, on loopback."""

import json
import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import command_line
import cv2
import numpy as np
import pytest
from queue_clips import write_cameras, write_mot, write_video

import ablate
from ablate import Detections, InputError
from ablate.video.addresses import shown
from ablate.video.pipeline import Pipeline
from ablate.video.sources import Reading, open_source

STANDING = [Detections([[20, 20, 50, 80]])] * 300
EVERYWHERE = {"all": {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]], "rules": [{"more_than": 0}]}}
JPEG = cv2.imencode(".jpg", np.zeros((96, 160, 3), np.uint8))[1].tobytes()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@contextmanager
def serving(handle):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                handle(self, ended)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    ended, server = threading.Event(), ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield f"http://admin:hunter2@127.0.0.1:{server.server_port}/hunter2?key=hunter2"
    finally:
        ended.set()
        server.shutdown()
        server.server_close()


def camera(*sessions):
    """Each connection gets that many frames of MJPEG, and then silence. Later ones are refused."""
    left = list(sessions)

    def handle(request, ended):
        if not left:
            return request.send_error(503)
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        for _ in range(left.pop(0)):
            request.wfile.write(
                b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(JPEG), JPEG)
            )
            time.sleep(0.02)
        ended.wait(30)

    return serving(handle)


def frames_in(path):
    return np.loadtxt(path, delimiter=",", ndmin=2)[:, 0].astype(int).tolist()


def test_a_video_and_its_frames_give_the_same_tracks_and_an_annotated_copy(tmp_path):
    boxes, video = write_mot(tmp_path / "boxes.txt", STANDING[:12]), write_video(tmp_path / "clip.avi", 12)
    (tmp_path / "frames").mkdir()
    for number in range(12):
        (tmp_path / f"frames/shot{number}.jpg").write_bytes(JPEG)
    write_video(tmp_path / "frames/other.avi", 3)
    result = ablate.track(video, tmp_path / "a.txt", detections=boxes)
    ablate.track(tmp_path / "frames", tmp_path / "b.txt", detections=boxes, fps=10, video=tmp_path / "b.mp4")
    assert (result["frames"], result["tracks"], result["seconds"], result["complete"]) == (12, 1, 1.2, True)
    assert (tmp_path / "a.txt").read_text() == (tmp_path / "b.txt").read_text()
    assert (tmp_path / "a.txt").read_text().startswith("1,1,21.00,21.00,30.00,60.00,1,-1,-1,-1\n")
    drawn = cv2.VideoCapture(str(tmp_path / "b.mp4"))
    picture = drawn.read()[1]
    assert drawn.get(cv2.CAP_PROP_FRAME_COUNT) == 12 and picture[50, 20].max() > 100 > picture[50, 100].max()


def test_a_truncated_file_is_reported_and_its_tracks_are_kept(tmp_path):
    video, boxes = write_video(tmp_path / "clip.avi", 60), write_mot(tmp_path / "boxes.txt", STANDING[:60])
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    arguments = "track", video, "--detections", boxes, "-o", "tracks.txt", "--json"
    result, warnings = command_line.ablate(*arguments, cwd=tmp_path, code=1)
    assert not result["complete"] and 25 < result["frames"] < 35 and f"after {result['frames']} of 60" in warnings
    assert frames_in(tmp_path / "tracks.txt") == list(range(1, result["frames"] + 1))


def test_refusals_spare_the_inputs_and_an_earlier_result(tmp_path):
    boxes, earlier = write_mot(tmp_path / "boxes.txt", STANDING[:5]), tmp_path / "tracks.txt"
    earlier.write_text("kept")
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(InputError, match="that is an input"):
        ablate.track(None, boxes, detections=boxes)
    with pytest.raises(InputError, match="not a video"):
        ablate.track(tmp_path / "empty.mp4", earlier, detections=boxes)
    with camera() as address, pytest.raises(InputError, match=r"^http://127.0.0.1:\d+: the stream does not answer"):
        ablate.track(address, earlier, detections=boxes)
    assert earlier.read_text() == "kept"


def test_a_stalled_stream_is_opened_again_and_its_gap_is_recorded(tmp_path, capfd):
    with camera(30, 30) as address:
        cameras = write_cameras(tmp_path, STANDING, source=address, zones=EVERYWHERE, stall=0.6, retry=1, fps=None)
        result = ablate.queue(cameras, tmp_path / "out")
    (report,) = result["cameras"]
    first, last = report["gaps"]
    assert first["end"] - first["start"] >= 0.6 and last["end"] is None and report["frames"] >= 50
    events = [json.loads(line) for line in (tmp_path / "out/events.jsonl").read_text().splitlines()]
    assert [event["event"] for event in events] == ["alert", "stream_lost", "stream_back", "stream_lost", "failed"]
    assert not result["complete"] and events[0]["time"]
    written = [path.read_text() for path in (tmp_path / "out").iterdir()]
    assert "hunter2" not in "".join([*written, *capfd.readouterr()])


def test_a_dead_camera_does_not_stop_the_others(tmp_path):
    file = write_cameras(tmp_path, STANDING[:30], zones=EVERYWHERE)
    with camera() as address:
        dead = {"source": address, "detections": "boxes.txt", "retry": 0, "zones": EVERYWHERE}
        file.write_text(file.read_text() + f"  dead: {json.dumps(dead)}\n")
        result = ablate.queue(file, tmp_path / "out")
    assert [(each["frames"], each["complete"]) for each in result["cameras"]] == [(30, True), (0, False)]


def test_a_restart_keeps_a_streams_rows_and_replaces_those_of_a_file_beside_it(tmp_path):
    file = write_cameras(tmp_path, STANDING[:30], zones=EVERYWHERE)

    def logged():
        """For each output, the lines of the stream and the others."""
        files = ablate.queue(file, tmp_path / "out")["files"]
        tables = [Path(files[name]).read_text().splitlines() for name in ("people", "waits", "events")]
        return [[[row for row in rows if ("live" in row) == live] for live in (True, False)] for rows in tables]

    with camera(20, 20) as address:
        live = {"source": address, "detections": "boxes.txt", "retry": 0, "stall": 0.3, "zones": EVERYWHERE}
        file.write_text(file.read_text() + f"  live: {json.dumps(live)}\n")
        first, second = logged(), logged()
    for (live_before, file_before), (live_after, file_after) in zip(first, second, strict=True):
        assert file_before and file_after == file_before
        assert live_after[: len(live_before)] == live_before
    assert len(second[0][0]) > len(first[0][0]) > 0


def test_a_slow_model_skips_frames_of_a_stream_but_none_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("ablate.video.buffer.MAX_FRAMES", 4)

    def seen(source):
        def slow(pictures):
            for _ in pictures:
                time.sleep(0.05)
                yield STANDING[0]

        pipeline = Pipeline(open_source(str(source), Reading(until=1.0)), slow, ablate.Tracker())
        return [frame.number for segment in pipeline.segments() for frame, _ in segment], pipeline.report()

    assert seen(write_video(tmp_path / "clip.avi", 20))[0] == list(range(1, 11))
    with camera(300) as address:
        numbers, report = seen(address)
    assert report["skipped_frames"] == numbers[-1] - len(numbers) > 0 and report["complete"]


@pytest.mark.slow
def test_ctrl_c_ends_a_stream_with_its_results(tmp_path):
    with camera(10_000) as address:
        cameras = write_cameras(tmp_path, STANDING, source=address, zones=EVERYWHERE)
        with command_line.start("queue", cameras, "--json", cwd=tmp_path) as process:
            assert "more than 0 people" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=60)
    assert process.returncode == 130 and json.loads(out)["zones"][0]["people"]["max"] == 1, err
    assert "hunter2" not in out + err and (tmp_path / "results/queues/cameras/chart.html").exists()


def test_a_webhook_gets_the_events_and_the_password(tmp_path):
    got = []

    def handle(request, _):
        got.append((request.headers["Authorization"], request.rfile.read(int(request.headers["Content-Length"]))))
        request.send_error(500) if len(got) == 1 else request.wfile.write(b"HTTP/1.0 204 Taken\r\n\r\n")

    with serving(handle) as address:
        result = ablate.queue(write_cameras(tmp_path, STANDING[:30], {"webhook": address}, zones=EVERYWHERE), tmp_path)
    assert got == [("Basic YWRtaW46aHVudGVyMg==", (tmp_path / "events.jsonl").read_bytes().strip())] * 2
    assert result["webhook"] == {"address": shown(address), "delivered": 1, "failed": 0}


def test_a_webhook_that_never_answers_does_not_hold_up_counting(tmp_path, monkeypatch):
    monkeypatch.setattr("ablate.video.webhook.LAST_WAIT", 0.1)
    monkeypatch.setattr("ablate.video.webhook.TIMEOUT", 3600)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        top = {"webhook": f"http://127.0.0.1:{silent.getsockname()[1]}/"}
        result = ablate.queue(write_cameras(tmp_path, STANDING, top, zones=EVERYWHERE), tmp_path)
    assert (result["cameras"][0]["frames"], result["events"], result["webhook"]["failed"]) == (300, 1, 1)


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:hunter2@127.0.0.1:554/main",
        "rtsp://admin:hun/ter2@127.0.0.1/main",
        "rtsp://admin:hun@ter2@127.0.0.1/main",
        "rtsp://127.0.0.1/user=admin&password=hunter2",
        "http://127.0.0.1?pwd=hun@ter2",
        "rtsp://admin:hunter2",
        "admin:hunter2@127.0.0.1/main",
        "127.0.0.1:554/live?user=a&password=hunter2",
        " rtsp://127.0.0.1/hunter2",
    ],
)
def test_no_password_is_shown_even_in_a_complaint(tmp_path, address):
    (tmp_path / "cameras.yaml").write_text(json.dumps({"cameras": [{"source": address}]}))
    with pytest.raises(InputError) as refusal:
        ablate.queue(tmp_path / "cameras.yaml")
    said = shown(address) + str(refusal.value).removeprefix(str(tmp_path))
    assert "hun" not in said and "ter2" not in said
