"""From images to candidates: resizing, tiles and test-time augmentation around a detector.

Candidates are in the original image's pixels, not clipped and not yet suppressed. The settings are resolved ones.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..boxes.resize import paste, resize
from ..data.cache import resized_pixels
from ..data.clips import clips_of
from ..data.dataset import Dataset, Image
from ..data.pixels import read_image
from ..errors import InputError
from ..recipe import Input, Predict
from .detector import Detector
from .ordered import Ordered, clip_by_clip
from .recorded import Recorded
from .views import View, passes_over, whole_frame

BATCH_PIXELS = 1 << 20  # canvas pixels per call of the detector: ten canvases of 320 x 320, or two of 800 x 600


@dataclass(frozen=True)
class _Frame:
    size: tuple[int, int]
    pixels: Callable[[], Array]
    resized: Callable[[tuple[int, int]], Array]

    @classmethod
    def of_array(cls, pixels: Array) -> "_Frame":
        if not (
            isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) and pixels.size
        ):
            given = f"{pixels.dtype} {list(pixels.shape)}" if isinstance(pixels, np.ndarray) else type(pixels).__name__
            raise InputError(f"An image must be a uint8 RGB array of the shape [height, width, 3], not {given}.")
        return cls((pixels.shape[1], pixels.shape[0]), lambda: pixels, partial(resize, pixels))

    @classmethod
    def of_file(cls, image: Image) -> "_Frame":
        return cls(image.size, cache(partial(read_image, image.path)), partial(resized_pixels, image))

    def show(self, view: View) -> Array:
        left, top, right, bottom = view.window
        if view.window == (0, 0, *self.size):
            return self.resized(view.fitted)
        return resize(self.pixels()[top:bottom, left:right], view.fitted)


def predict_images(
    detector: Detector, images: Iterable[Array], input: Input, predict: Predict, batch_size: int | None = None
) -> Iterator[Detections]:
    """The candidates of each [H, W, 3] uint8 RGB image, in order. It reads only one batch ahead.

    A batch holds `batch_size` images, or else as many as fit in `BATCH_PIXELS`. To an `Ordered` detector, the images
    are one clip.
    """
    return _predict(detector, map(_Frame.of_array, images), input, predict, batch_size)


def predict_dataset(detector: Detector, dataset: Dataset, input: Input, predict: Predict) -> DetectionSet:
    """The candidates that `predict_images` gives for the data's images. Whole frames come from the pixel cache."""
    if isinstance(detector, Recorded):
        return detector.of(dataset.images, predict)
    frames = partial(map, _Frame.of_file)
    if isinstance(detector, Ordered):
        clips = [clip.images.tolist() for clip in clips_of(dataset)]
        return clip_by_clip(
            clips, lambda clip: _predict(detector, frames(dataset.images[i] for i in clip), input, predict)
        )
    return DetectionSet.stack(list(_predict(detector, frames(dataset.images), input, predict)))


def _predict(
    detector: Detector, frames: Iterable[_Frame], input: Input, predict: Predict, batch_size: int | None = None
) -> Iterator[Detections]:
    if isinstance(detector, Ordered):
        detector, frames = detector.start(), _of_one_size(frames)
    for batch in _batches(frames, input, predict, batch_size):
        shown = [pair for passes in batch for views in passes for pair in views]
        found = iter(_detect(detector, shown, predict, batch_size))
        for passes in batch:
            yield Detections.concatenate(
                [whole_frame([(view, next(found)) for view, _ in views], predict.tiles[0]) for views in passes]
            )


def _of_one_size(frames: Iterable[_Frame]) -> Iterator[_Frame]:
    first = None
    for frame in frames:
        if frame.size != (first := first or frame.size):
            raise InputError(
                f"This model follows one camera's frames in order, but an image of {frame.size[0]} x {frame.size[1]} "
                f"came after those of {first[0]} x {first[1]}. Give it a video, or one folder of frames per camera."
            )
        yield frame


_Shown = tuple[View, Array]  # a view, and its pixels at their fitted size


def _batches(
    frames: Iterable[_Frame], input: Input, predict: Predict, batch_size: int | None
) -> Iterator[list[list[list[_Shown]]]]:
    """Lists of frames, each a list of passes. Pixels are copied at once, as a camera may reuse its buffer."""
    batch: list[list[list[_Shown]]] = []
    for frame in frames:
        passes = passes_over(frame.size, input.resize, predict)
        batch.append([[(view, frame.show(view).copy()) for view in views] for views in passes])
        frame_pixels = sum(view.canvas[0] * view.canvas[1] for view in chain(*passes))
        if len(batch) >= (batch_size or BATCH_PIXELS // frame_pixels):
            yield batch
            batch = []
    if batch:
        yield batch


def _detect(detector: Detector, shown: list[_Shown], predict: Predict, batch_size: int | None) -> list[Detections]:
    """The candidates of each view, in its canvas's pixels. Views with one size of canvas go together."""
    by_canvas = defaultdict(list)
    for index, (view, _) in enumerate(shown):
        by_canvas[view.canvas].append(index)
    found: dict[int, Detections] = {}
    for (width, height), indices in by_canvas.items():
        step = max(BATCH_PIXELS // (width * height), batch_size or 1)
        for start in range(0, len(indices), step):
            chosen = indices[start : start + step]
            canvases = np.empty((len(chosen), height, width, 3), np.uint8)
            for canvas, index in zip(canvases, chosen, strict=True):
                view, pixels = shown[index]
                paste(pixels[:, ::-1] if view.mirrored else pixels, canvas)
            found.update(zip(chosen, detector(canvases, predict), strict=True))
    return [found[index] for index in range(len(shown))]
