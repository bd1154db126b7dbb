"""From MOT17-02's video to zone counts, with a detector trained and a tracker tuned on other frames of it."""

import argparse
import csv
from pathlib import Path

import cv2
import numpy as np
import yaml

import ablate

VISIBILITY_FLOOR = 0.25  # people who show less of themselves are neither trained on nor counted
PARTS = {
    "detector/train/square": range(1, 301, 4),
    "detector/val/square": range(311, 431, 6),
    "clips/val/square": range(311, 431),
    "clips/test/square": range(441, 601),
}
TUNED, HELD_OUT = PARTS["clips/val/square"], PARTS["clips/test/square"]
SIZE, FPS = (1920, 1080), 30
ZONES = {
    "left half": (0, 0.5),
    "right half": (0.5, 1),
    "whole frame": (0, 1),
}  # from x to x, at the frame's full height
DETECTOR_STUDY = Path(__file__).parents[1] / "results/reference/mot17_detector.yaml"


def visible_rows(sequence: Path) -> np.ndarray:
    rows = np.loadtxt(sequence / "gt/gt.txt", delimiter=",")
    return rows[(rows[:, 7] != 1) | (rows[:, 8] >= VISIBILITY_FLOOR)]


def cut(sequence: Path, work: Path) -> None:
    """Writes each part as a MOTChallenge sequence of its own, and the held-out frames as a video."""
    rows, capture = visible_rows(sequence), cv2.VideoCapture(str(sequence / "video.mp4"))
    for part, frames in PARTS.items():
        for folder in ("gt", "img1"):
            (work / part / folder).mkdir(parents=True, exist_ok=True)
        own = rows[np.isin(rows[:, 0], frames)]
        own[:, 0] = (own[:, 0] - frames.start) // frames.step + 1
        np.savetxt(work / part / "gt/gt.txt", own, "%g", ",")
        info = f"[Sequence]\nname=from-{frames.start}\nframeRate={FPS / frames.step}\nseqLength={len(frames)}\n"
        (work / part / "seqinfo.ini").write_text(info)
    video = cv2.VideoWriter(str(work / "held_out.avi"), cv2.VideoWriter.fourcc(*"MJPG"), FPS, SIZE)
    for frame in range(1, HELD_OUT.stop):
        capture.grab()
        if frame in HELD_OUT:
            video.write(capture.retrieve()[1])
        for part, frames in PARTS.items():
            if frame in frames:
                cv2.imwrite(str(work / part / f"img1/{frames.index(frame) + 1:06d}.jpg"), capture.retrieve()[1])
    video.release()


def true_counts(rows: np.ndarray, frames: range, left: float, right: float) -> np.ndarray:
    people = rows[(rows[:, 7] == 1) & (rows[:, 6] == 1)]
    x = np.clip((people[:, 2] - 1 + people[:, 4] / 2) / SIZE[0], 0, 1)
    return np.bincount(people[(x >= left) & (x <= right), 0].astype(int), minlength=frames.stop)[frames]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequence", type=Path, help="the folder MOT17-02, with video.mp4")
    parser.add_argument("work", type=Path, help="a scratch folder")
    parser.add_argument("--model", help="the bundle of an earlier run's detector study, to skip training")
    options = parser.parse_args()
    work, rows = options.work.resolve(), visible_rows(options.sequence)
    if not (work / "held_out.avi").exists():
        cut(options.sequence, work)
    results = work / "results"
    model = options.model or ablate.run(DETECTOR_STUDY, data=work / "detector", results=results)["export"]
    tuned = ablate.run("tracking", data=work / "clips", set={"detector": model, "metric": "count_mae"}, results=results)
    print("Tracker:", tuned["tracker"]["settings"])
    for name, row in {"tuned": tuned["best"], "published SORT": tuned["baselines"][0]}.items():
        print(f"{name}, held out:", {key: round(row["held_out"][key], 3) for key in ("count_mae", "hota", "idf1")})
    count(work, tuned["export"], rows)


def count(work: Path, model: str, rows: np.ndarray) -> None:
    zones = {name: [[left, 0], [right, 0], [right, 1], [left, 1]] for name, (left, right) in ZONES.items()}
    cameras = {"square": {"source": "held_out.avi", "model": model, "zones": zones}}
    (work / "cameras.yaml").write_text(yaml.safe_dump({"interval": 0.001, "cameras": cameras}))  # a row per frame
    table = Path(ablate.queue(work / "cameras.yaml", work / "counts")["files"]["people"]).read_text()
    print(
        "| Zone | People | Count MAE | Bias | MAE of always guessing the tuning frames' mean |\n|---|---|---|---|---|"
    )
    for name, sides in ZONES.items():
        truth = true_counts(rows, HELD_OUT, *sides)
        errors = [int(row["people"]) for row in csv.DictReader(table.splitlines()) if row["zone"] == name] - truth
        guess = np.abs(true_counts(rows, TUNED, *sides).mean() - truth).mean()
        print(f"| {name} | {truth.mean():.1f} | {np.abs(errors).mean():.2f} | {errors.mean():+.2f} | {guess:.2f} |")


if __name__ == "__main__":
    main()
