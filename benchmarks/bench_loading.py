"""Times loading a data set of SKU-110K's size, in each format, in a fresh process.

The images are small, so the first load shows the cost per file, and not that of reading gigabytes.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

IMAGES, BOXES_PER_IMAGE, SIDE = 12_000, 142, 64


def boxes_of(image):
    """[N, 4] x, y, width, height."""
    rng = np.random.default_rng(image)
    return np.hstack([rng.uniform(0, 50, (BOXES_PER_IMAGE, 2)), rng.uniform(3, 12, (BOXES_PER_IMAGE, 2))]).round(2)


def write_images(root, count):
    (root / "images").mkdir()
    for image in range(count):
        pixels = np.random.default_rng(image).integers(0, 256, (12, 12, 3), np.uint8)
        cv2.imwrite(str(root / "images" / f"{image}.jpg"), cv2.resize(pixels, (SIDE, SIDE)))


def write_csv(root, count):
    with (root / "boxes.csv").open("w") as file:
        for image in range(count):
            file.writelines(
                f"{image}.jpg,{x},{y},{x + w:.2f},{y + h:.2f},object,{SIDE},{SIDE}\n"
                for x, y, w, h in boxes_of(image).tolist()
            )
    return root / "boxes.csv"


def write_coco(root, count):
    images = [{"id": image, "file_name": f"{image}.jpg", "width": SIDE, "height": SIDE} for image in range(count)]
    with (root / "coco.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": [{{"id": 1, "name": "object"}}], "annotations": [')
        for image in range(count):
            rows = (
                f'{{"id": {image * BOXES_PER_IMAGE + row + 1}, "image_id": {image}, "category_id": 1, '
                f'"bbox": {box}, "area": {box[2] * box[3]:.2f}, "iscrowd": 0}}'
                for row, box in enumerate(boxes_of(image).tolist())
            )
            file.write(", " * (image > 0) + ", ".join(rows))
        file.write("]}")
    return root / "coco.json"


def write_yolo(root, count):
    (root / "labels").mkdir()
    for image in range(count):
        rows = (
            f"0 {x + w / 2:.6f} {y + h / 2:.6f} {w:.6f} {h:.6f}\n" for x, y, w, h in (boxes_of(image) / SIDE).tolist()
        )
        (root / "labels" / f"{image}.txt").write_text("".join(rows))
    (root / "data.yaml").write_text("train: images\nnames: [object]\n")
    return root / "data.yaml"


def write_voc(root, count):
    (root / "Annotations").mkdir()
    for image in range(count):
        objects = "".join(
            f"<object><name>object</name><difficult>0</difficult><bndbox><xmin>{x + 1:.2f}</xmin>"
            f"<ymin>{y + 1:.2f}</ymin><xmax>{x + w:.2f}</xmax><ymax>{y + h:.2f}</ymax></bndbox></object>\n"
            for x, y, w, h in boxes_of(image).tolist()
        )
        size = f"<size><width>{SIDE}</width><height>{SIDE}</height></size>"
        (root / "Annotations" / f"{image}.xml").write_text(f"<annotation>{size}\n{objects}</annotation>")
    return root / "Annotations"


def write_odgt(root, count):
    with (root / "boxes.odgt").open("w") as file:
        for image in range(count):
            people = [{"tag": "person", "fbox": box, "extra": {"occ": 0}} for box in boxes_of(image).tolist()]
            file.write(json.dumps({"ID": str(image), "gtboxes": people}) + "\n")
    return root / "boxes.odgt"


def write_wider(root, count):
    with (root / "bbx_gt.txt").open("w") as file:
        for image in range(count):
            file.write(f"{image}.jpg\n{BOXES_PER_IMAGE}\n")
            file.writelines(f"{x} {y} {w} {h} 0 0 0 0 0 0 \n" for x, y, w, h in boxes_of(image).tolist())
    return root / "bbx_gt.txt"


WRITERS = {
    "csv": write_csv,
    "coco": write_coco,
    "yolo": write_yolo,
    "odgt": write_odgt,
    "wider": write_wider,
    "voc": write_voc,
}


def measure(path):
    """Prints the end of a table row."""
    from ablate.data.load import load_dataset

    wall, cpu = time.perf_counter(), time.process_time()
    dataset = load_dataset(path)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"| {len(dataset):,} | {len(dataset.truth.flat):,} | {wall:.1f} | {cpu:.1f} | {peak:,.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a multiple of SKU-110K's size")
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(options.measure)
        return
    print("| Labels | Images | Boxes | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        root, count = Path(folder), round(IMAGES * options.scale)
        os.environ["ABLATE_CACHE"] = str(root / ".cache")
        write_images(root, count)
        for number, name in enumerate(options.formats):
            path = WRITERS[name](root, count)
            for title in [f"{name}, reading every image", name] if number == 0 else [name]:
                print(f"| {title} ", end="", flush=True)
                subprocess.run([sys.executable, __file__, "--measure", str(path)], check=True)


if __name__ == "__main__":
    main()
