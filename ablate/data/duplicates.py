"""Finding images that show nearly the same picture, in time that grows little faster than their number."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..boxes.detections import Array
from .facts import THUMBNAIL

MIN_CORRELATION = 0.95  # of two thumbnails' detail
BANDS, BAND_BITS = 24, 14  # a pair is compared if the signs of its coefficients agree on any band
NEIGHBOURS = 8  # compared within one bucket; a larger set of look-alikes still links up as a chain
FREQUENCIES = 12
PAIRS_AT_ONCE = 1 << 24


def near_duplicate_pairs(thumbnails: Sequence[bytes]) -> Array:
    """[pairs, 2] indices. Enough pairs to link each set of near-duplicates, but not always all of them."""
    features = _features(thumbnails)
    signs = features > 0
    bands = np.random.default_rng(0).permuted(np.tile(np.arange(48), (BANDS, 1)), axis=1)[:, :BAND_BITS]
    found = [np.empty((0, 2), np.int64)]
    for band in bands:
        keys = signs[:, band] @ (1 << np.arange(BAND_BITS))
        order = np.lexsort((features[:, band[0]], keys))
        keys = keys[order]
        for step in range(1, NEIGHBOURS + 1):
            starts = np.flatnonzero(keys[:-step] == keys[step:])
            if not len(starts):
                break
            pairs = np.sort(np.stack([order[starts], order[starts + step]], axis=1))
            found.append(pairs[np.einsum("ij,ij->i", *features[pairs.T]) >= MIN_CORRELATION])
    return np.unique(np.concatenate(found), axis=0)


def likeness(thumbnails: Sequence[bytes], others: Sequence[bytes], bars: Array | float = 0.0) -> Array:
    """[thumbnails] the most by which each one's correlation with one of `others` passes that one's bar in `bars`.

    Every pair is compared, so none is missed. A video's frame has no thumbnail, and correlates with nothing.
    """
    ours, theirs = (_features([one or bytes(THUMBNAIL**2) for one in side]) for side in (thumbnails, others))
    best, rows = np.empty(len(ours), np.float32), max(1, PAIRS_AT_ONCE // max(len(theirs), 1))
    for start in range(0, len(ours), rows):
        best[start : start + rows] = (ours[start : start + rows] @ theirs.T - np.float32(bars)).max(axis=1, initial=-1)
    return best


def _features(thumbnails: Sequence[bytes]) -> Array:
    """[images, F] unit vectors of cosine coefficients, lowest frequencies first; zero for a blank image.

    Each is weighted by its frequency. Otherwise the broad light and dark that unrelated photos share would decide.
    """
    frequency = np.hypot(*np.mgrid[:FREQUENCIES, :FREQUENCIES]).ravel().astype(np.float32)
    order = np.argsort(frequency, kind="stable")[1:]
    features = np.empty((len(thumbnails), len(order)), np.float32)
    cosines = cv2.dct(np.eye(THUMBNAIL), flags=cv2.DCT_ROWS)[:, :FREQUENCIES]  # [pixel, frequency]
    for start in range(0, len(thumbnails), 4096):
        pixels = np.frombuffer(b"".join(thumbnails[start : start + 4096]), np.uint8).reshape(-1, THUMBNAIL, THUMBNAIL)
        spectrum = cosines.T @ pixels @ cosines
        features[start : start + 4096] = (spectrum.reshape(len(pixels), -1) * frequency)[:, order]
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1)
