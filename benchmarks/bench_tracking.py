"""The tracker against the `trackers` package's SORT, at 200 people per frame.

That package brings another OpenCV wheel, so it lives in an environment of its own, and its memory is not counted.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from side_by_side import PEER_PYTHON, Table

from ablate import Detections, Tracker

PEOPLE, FRAMES, FPS = 200, 100, 30

# Tracks the clip once for each line that it reads, with the settings on that line. Its inputs are made beforehand.
PEER = """
import json, sys, numpy, supervision, trackers
frames = [supervision.Detections(rows[:, :4], confidence=rows[:, 4]) for rows in numpy.load(sys.argv[1]).values()]
for line in sys.stdin:
    tracker = trackers.SORTTracker(**json.loads(line))
    print([int((tracker.update(frame).tracker_id >= 0).sum()) for frame in frames][-1], flush=True)
"""


def crowd(blink: float) -> list[np.ndarray]:
    """Rows of xyxy and score for each frame of 1920 x 1080, in no order. People walk, overlap and jitter."""
    rng = np.random.default_rng(0)
    sizes = rng.uniform(80, 160, (PEOPLE, 1)) * [0.4, 1]
    starts, speeds = rng.random((PEOPLE, 2)) * ([1920, 1080] - sizes), rng.normal(0, 1.5, (PEOPLE, 2))
    frames = []
    for frame in range(FRAMES):
        corners = starts + frame * speeds
        boxes = np.hstack([corners, corners + sizes]) + rng.normal(0, 1.5, (PEOPLE, 4))
        rows = np.column_stack([boxes, rng.uniform(0.5, 1, PEOPLE)]).astype(np.float32)
        frames.append(rng.permutation(rows[rng.random(PEOPLE) >= blink]))
    return frames


def compare(table: Table, what: str, blink: float, preset: str, theirs: str) -> None:
    rows = crowd(blink)
    frames = [Detections(each[:, :4], each[:, 4]) for each in rows]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(clip := Path(folder, "clip.npz"), *rows)
        command = [PEER_PYTHON, "-c", PEER, str(clip)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as peer:

            def run_ours() -> int:
                return len(list(Tracker(FPS, preset=preset).follow(frames))[-1])

            def run_theirs() -> int:
                peer.stdin.write(f"{theirs}\n")
                return int(peer.stdout.readline())

            assert min(run_ours(), run_theirs()) > 0.8 * PEOPLE, "both must be tracking the crowd"
            table.compare(f"{what}, {FRAMES} frames of {PEOPLE} people", "trackers", run_ours, run_theirs)


if __name__ == "__main__":
    results = Table(__doc__)
    compare(results, "SORT as published", 0, "sort", '{"lost_track_buffer": 1}')
    compare(results, "Each one's defaults, a tenth of the boxes missing", 0.1, "tuned", "{}")
