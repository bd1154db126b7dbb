"""Random crops and colour jitter. Each takes a sample and a generator, as a user's own augmentation does."""

from dataclasses import replace

import cv2
import numpy as np

from ablate.boxes.detections import Array, Detections

from .sample import Sample, area, clip, retained_share

CROP_TRIES = 40
MIN_IOUS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, None)  # None: no crop
WHOLE = 0.9  # an object that keeps this share of itself is whole
USABLE = 0.5  # below this share, what is left of an object is ignored
MAX_SLICED = 0.25  # of the objects that a crop touches
UNCROPPED = 0.5  # whole frames are what the model will meet


def min_iou_crop(sample: Sample, rng: np.random.Generator) -> Sample:
    """SSD's crop. Objects whose centre it leaves out become background, even where part of them shows."""
    min_iou = MIN_IOUS[rng.integers(len(MIN_IOUS))]
    if min_iou is None:
        return sample
    boxes, windows = _guides(sample), _random_windows(sample.size, rng)
    shared = area(clip(boxes, windows[:, None]))  # [windows, boxes]
    ious = shared / (area(boxes) + area(windows)[:, None] - shared)
    accepted = windows[(_centre_inside(boxes, windows) & (ious >= min_iou)).any(axis=1)]
    if not len(accepted):
        return sample

    def centred(labels: Detections) -> Detections:
        return labels[_centre_inside(labels.boxes, accepted[:1])[0] | labels.extras["ignore"]]

    return replace(sample, objects=centred(sample.objects), heads=centred(sample.heads)).cropped(accepted[0])


def visibility_crop(sample: Sample, rng: np.random.Generator) -> Sample:
    """A crop judged by how much of each object it keeps."""
    if rng.random() < UNCROPPED:
        return sample
    windows = _random_windows(sample.size, rng)
    accepted = windows[keeps_objects_whole(_guides(sample), windows, sample.size)]
    return sample.cropped(accepted[0], USABLE) if len(accepted) else sample


def keeps_objects_whole(boxes: Array, windows: Array, size: tuple[int, int]) -> Array:
    """[windows] bool: the window holds a whole object, and slices few."""
    shares = retained_share(boxes, windows, size)
    whole, touched = (shares >= WHOLE).sum(axis=1), (shares > 0).sum(axis=1)
    return (whole > 0) & (touched - whole <= MAX_SLICED * touched)


def jitter(sample: Sample, rng: np.random.Generator) -> Sample:
    """Brightness, contrast, saturation and hue, as one affine map of the colours."""
    brightness, contrast, saturation = rng.uniform((0.8, 0.7, 0.6), (1.2, 1.3, 1.4))
    hue = rng.uniform(-0.05, 0.05) * 2 * np.pi
    rotation = cv2.Rodrigues(np.full(3, hue / np.sqrt(3)))[0]  # about the grey axis
    colours = (saturation * np.eye(3) + (1 - saturation) / 3) @ rotation
    grey = np.mean(cv2.mean(sample.pixels)[:3])
    affine = brightness * np.hstack([contrast * colours, np.full((3, 1), (1 - contrast) * grey)])
    return replace(sample, pixels=cv2.transform(sample.pixels, affine))


CROPS = {"min_iou": min_iou_crop, "visibility": visibility_crop}


def _guides(sample: Sample) -> Array:
    """The boxes by which a crop is judged: the objects, or the heads of an image that labels only those."""
    labels = sample.objects if len(sample.objects) else sample.heads
    return labels.boxes[~labels.extras["ignore"]]


def _random_windows(size: tuple[int, int], rng: np.random.Generator) -> Array:
    """[up to CROP_TRIES, 4] int xyxy, with sides of 0.3 to 1 of the image's, and at most 2:1."""
    sides = np.ceil(rng.uniform(0.3, 1, (CROP_TRIES, 2)) * size).astype(np.int64)
    sides = sides[sides.max(axis=1) <= 2 * sides.min(axis=1)]
    corners = rng.integers(0, np.subtract(size, sides), endpoint=True)
    return np.hstack([corners, corners + sides])


def _centre_inside(boxes: Array, windows: Array) -> Array:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((windows[:, None, :2] < centres) & (centres < windows[:, None, 2:])).all(axis=2)
