"""Generated queues with known waits, seen by a detector that blinks and jitters."""

from dataclasses import dataclass

import cv2
import numpy as np
import yaml

from ablate.boxes.detections import Detections

SIZE, FPS = (1280, 360), 10
BODY = np.array([36.0, 100.0])
ZONE = [[100, 200], [1100, 200], [1100, 340], [100, 340]]
EXIT = [[1160, 350], [1160, 150]]  # walking right is forward
TILL, SPACING, SPEED = 1060, 50, 90  # pixels, and pixels per second


@dataclass
class Queue:
    paths: np.ndarray  # [frames, people] the x of each one's feet; NaN out of view
    rows: np.ndarray  # [people] their y
    waits: np.ndarray  # [people] their whole time in the zone, also past the clip's ends
    entered: np.ndarray  # [people] seconds from the clip's start

    @property
    def mean_wait(self):
        """Of those who joined during the clip."""
        return self.waits[(self.entered >= 0) & (self.entered < len(self.paths) / FPS)].mean()

    @property
    def exits(self):
        before = (self.paths < EXIT[0][0]).any(axis=0)
        return int((before & (self.paths > EXIT[0][0] + 10).any(axis=0)).sum())

    def truth(self):
        for xs in self.paths:
            people = np.flatnonzero(np.isfinite(xs))
            yield Detections(boxes_at(xs[people], self.rows[people]), extras={"track": people + 1})


def boxes_at(xs, ys):
    xs, ys = np.broadcast_arrays(np.atleast_1d(xs), ys)
    return np.stack([xs - BODY[0] / 2, ys - BODY[1], xs + BODY[0] / 2, ys], axis=1)


def make_queue(seed, seconds=600, service=8.0, load=0.95, ahead=6):
    """One till. The clip starts and ends with people waiting. Nobody joins a queue that fills the zone."""
    rng, before, after = np.random.default_rng(seed), 40 * FPS, 400 * FPS
    xs, line, served_at, paths = [], [], None, []
    for frame in range(before + seconds * FPS + after):
        comes = len(xs) < ahead or rng.random() < load / (service + SPACING / SPEED) / FPS
        if comes and len(line) < 16 and (not xs or xs[-1] > SPACING) and frame < before + seconds * FPS:
            line.append(len(xs))
            xs.append(0.0)
        places = {person: TILL - SPACING * place for place, person in enumerate(line)}
        xs = [min(x + SPEED / FPS, places.get(person, np.inf)) for person, x in enumerate(xs)]
        if line and xs[line[0]] == TILL:
            served_at = served_at or frame + rng.gamma(4, service / 4) * FPS
            if frame >= served_at:
                served_at, line = None, line[1:]
        paths.append(xs)
    table = np.array([row + [np.nan] * (len(xs) - len(row)) for row in paths])
    inside = (table >= ZONE[0][0]) & (table <= ZONE[1][0])
    shown = np.where(table < SIZE[0], table, np.nan)[before : before + seconds * FPS]
    return Queue(
        shown, rng.uniform(255, 285, len(xs)), inside.sum(axis=0) / FPS, (inside.argmax(axis=0) - before) / FPS
    )


def detect(truth, seed, blink=0.2, jitter=0.025, hiding=1 / 40, fps=FPS):
    """A box is missed at `blink`; a person hides for 0.5 to 2.5 s at `hiding` a second; false boxes come and go."""
    rng, hidden_until = np.random.default_rng([seed, 1]), {}
    for frame, people in enumerate(truth):
        ids = people.extras["track"]
        for person in ids[rng.random(len(ids)) < hiding / fps].tolist():
            hidden_until[person] = frame + rng.uniform(0.5, 2.5) * fps
        seen = np.array([hidden_until.get(person, -1) < frame for person in ids.tolist()], bool)
        boxes = people.boxes[seen & (rng.random(len(ids)) > blink)]
        boxes = boxes + rng.normal(0, jitter * BODY[1], boxes.shape)
        false = boxes_at(*(rng.random((2, rng.poisson(0.3))) * np.array(SIZE)[:, None]))
        scores = np.r_[rng.beta(6, 2, len(boxes)), rng.beta(2, 4, len(false))]
        yield Detections(np.vstack([boxes, false]), scores)


def write_mot(path, frames, truth=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for frame, found in enumerate(frames, 1):
            ids = found.extras.get("track", [-1] * len(found))
            for track, (x1, y1, x2, y2), score in zip(ids, found.boxes.tolist(), found.scores.tolist(), strict=True):
                rest = "1,1,1" if truth else f"{score:.3f},-1,-1,-1"
                file.write(f"{frame},{track},{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{rest}\n")
    return path


def write_sequence(folder, queue, seed=0):
    """MOTChallenge's layout, without frames."""
    write_mot(folder / "gt/gt.txt", queue.truth(), truth=True)
    write_mot(folder / "det/det.txt", detect(queue.truth(), seed))
    info = f"name=queue\nframeRate={FPS}\nseqLength={len(queue.paths)}\nimWidth={SIZE[0]}\nimHeight={SIZE[1]}\n"
    (folder / "seqinfo.ini").write_text(f"[Sequence]\n{info}")
    return folder


def write_cameras(folder, frames, top=None, **camera):
    write_mot(folder / "boxes.txt", frames)
    own = {"detections": "boxes.txt", "fps": FPS, "size": list(SIZE), "zones": {"till": ZONE}, "lines": {"exit": EXIT}}
    (folder / "cameras.yaml").write_text(yaml.safe_dump({"cameras": {"shop": own | camera}} | (top or {})))
    return folder / "cameras.yaml"


def write_video(path, frames, size=(160, 96)):
    writer, rng = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), FPS, size), np.random.default_rng(0)
    for _ in range(frames):
        writer.write(rng.integers(0, 255, (*size[::-1], 3), np.uint8))
    writer.release()
    return path
