"""COCO's twelve figures from arrays in memory, beside hotcoco and faster-coco-eval; and the cost of a bootstrap."""

import contextlib
import io
import warnings

import faster_coco_eval
import hotcoco
import numpy as np
from side_by_side import Table

from ablate.boxes.detections import Array, Detections, DetectionSet
from ablate.boxes.overlap import areas
from ablate.data.dataset import Category, Dataset, Image
from ablate.metrics.catalog import COCO_METRICS
from ablate.metrics.matches import match

FRAME = 1600


def scene(images: int, objects: int, detections: int, classes: int) -> tuple[Dataset, DetectionSet]:
    """Most objects are found, with scores that follow the boxes' accuracy. The other detections are loose repeats."""
    rng = np.random.default_rng(0)
    sides = np.exp(rng.normal(np.log(60), 0.5, (images, objects, 1))) * rng.uniform(0.7, 1.4, (images, objects, 2))
    corners = rng.uniform(0, FRAME - 200, sides.shape)
    boxes, labels = np.dstack([corners, corners + sides]), rng.integers(classes, size=(images, objects))
    source = np.arange(detections) % objects
    noise = rng.uniform(0.02, np.where(np.arange(detections) < objects, 0.12, 0.4), (images, detections))[..., None]
    guesses = boxes[:, source] + (rng.normal(0, noise, (images, detections, 4))).clip(-0.45, 0.45) * np.tile(
        sides[:, source], 2
    )
    scores = np.exp(-8 * noise.ravel()) * rng.uniform(0.5, 1, noise.size)
    truth = Detections(boxes.reshape(-1, 4), labels=labels.ravel())
    truth.extras.update(ignore=rng.random(len(truth)) < 0.01, area=areas(truth.boxes))
    data = Dataset(
        "generated",
        tuple(Category(label, str(label)) for label in range(classes)),
        tuple(Image(str(index), "", FRAME, FRAME) for index in range(images)),
        DetectionSet.from_counts(truth, [objects] * images),
        np.ones((images, classes), bool),
    )
    found = Detections(guesses.reshape(-1, 4), scores, labels[:, source].ravel())
    return data, DetectionSet.from_counts(found, [detections] * images)


def xywh(boxes: Array) -> Array:
    return np.hstack([boxes[:, :2], boxes[:, 2:].astype(float) - boxes[:, :2]])


def compare(table: Table, what: str, data: Dataset, found: DetectionSet, both: bool = False) -> None:
    """The peers' truth and results are built beforehand, so only their scoring is timed."""
    real = data.truth.flat
    truth = hotcoco.COCO.from_arrays(
        [{"id": index, "width": FRAME, "height": FRAME} for index in range(len(data))],
        [{"id": category.id, "name": category.name} for category in data.classes],
        data.truth.image_of_row,
        real.labels,
        xywh(real.boxes),
        iscrowd=real.extras["ignore"],
    )
    flat = found.flat
    results = truth.load_res(np.column_stack([found.image_of_row, xywh(flat.boxes), flat.scores, flat.labels]))

    def ours() -> list[float]:
        return list(match(data, found, COCO_METRICS).summary(COCO_METRICS).values())

    def theirs() -> list[float]:
        evaluation = hotcoco.COCOeval(truth, results, "bbox")
        evaluation.params.max_dets = [1, 10, int(found.counts.max())]
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.run()
        return list(evaluation.stats)

    np.testing.assert_allclose(ours(), theirs(), atol=1e-9)
    table.compare(what, "hotcoco", ours, theirs)
    if not both:
        return
    slower = faster_coco_eval.COCO(truth.dataset)
    slower_results = slower.loadRes(results.dataset["annotations"])

    def other() -> list[float]:
        evaluation = faster_coco_eval.COCOeval_faster(slower, slower_results, "bbox", print_function=str)
        evaluation.params.maxDets = [1, 10, int(found.counts.max())]
        evaluation.run()
        return list(evaluation.stats)

    np.testing.assert_allclose(ours()[1:3], other()[1:3], atol=1e-9)
    table.compare(what, "faster-coco-eval", ours, other)


def main() -> None:
    warnings.filterwarnings("ignore", "hotcoco: max_dets differ")
    table = Table(__doc__)
    dense = scene(588, 150, 300, classes=1)
    compare(table, "Dense: 588 images, 150 objects, 300 detections", *dense, both=True)
    compare(table, "Sparse: 5,000 images, 7 objects, 20 detections", *scene(5000, 7, 20, classes=1))
    compare(table, "Sparse, in 80 classes", *scene(5000, 7, 20, classes=80))
    large = scene(5880, 150, 300, classes=1)
    table.alone("Dense, 5,880 images", lambda: match(*large, COCO_METRICS).summary(COCO_METRICS))
    table.alone("Dense, AP only", lambda: match(*dense, "ap").summary(["ap"]))
    table.alone("Dense, every metric", lambda: match(*dense).summary())
    matches = match(*scene(5000, 20, 40, classes=1))
    weights = np.random.default_rng(0).multinomial(5000, np.full(5000, 1 / 5000), 256).astype(np.int32)
    for metric in ("ap", "ap50", "mmr"):
        what = f"256 draws of {metric}: 5,000 images, 20 objects, 40 detections"
        table.alone(what, lambda metric=metric: matches.resampled(metric, weights))


if __name__ == "__main__":
    main()
