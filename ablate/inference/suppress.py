"""From candidates to final boxes, by the recipe's `suppress` section."""

import numpy as np

from ..boxes.detections import Detections, DetectionSet
from ..boxes.ellipses import INSCRIBED, with_ellipses
from ..boxes.em_merger import em_merge
from ..boxes.fusion import merge_candidates
from ..boxes.nms import Decay, nms
from ..boxes.ranking import keep_best
from ..errors import SettingError
from ..plugins import load_plugin
from ..recipe import Suppress

_DECAYS = {"nms": Decay.GREEDY, "diou_nms": Decay.DIOU, "soft_nms": Decay.LINEAR, "gaussian_nms": Decay.GAUSSIAN}


def suppress(candidates: Detections, settings: Suppress) -> Detections:
    """One image's final boxes, best first."""
    return suppress_all(DetectionSet(candidates, np.array([0, len(candidates)])), settings).flat


def suppress_all(candidates: DetectionSet, settings: Suppress) -> DetectionSet:
    """Every image's final boxes, best first.

    A method `module:Name` is a function `(candidates: Detections, settings: Suppress) -> Detections`, or a class whose
    instances are. It is called for each image, and `min_score` and `max_boxes` are applied to what it returns.
    """
    kept = _kept(candidates, settings)
    if not settings.ellipse:
        return kept
    shape = INSCRIBED if settings.ellipse is True else settings.ellipse
    return DetectionSet(with_ellipses(kept.flat, shape), kept.offsets)


def _kept(candidates: DetectionSet, settings: Suppress) -> DetectionSet:
    method = settings.method
    if method in _DECAYS:
        parameter = _value(settings, "sigma" if method == "gaussian_nms" else "iou")
        return nms(candidates, _DECAYS[method], parameter, settings.min_score, settings.max_boxes)
    if method in ("wbf", "nmw"):
        candidates = merge_candidates(candidates, _value(settings, "iou"), follow_mean=method == "wbf")
    elif method == "em_merger":
        candidates = em_merge(candidates, _value(settings, "iou"))
    elif method != "none":
        candidates = _users_method(candidates, settings)
    return keep_best(candidates, settings.min_score, settings.max_boxes)


def _value(settings: Suppress, name: str) -> float:
    value = getattr(settings, name)
    if value is None:
        raise SettingError(f"suppress.{name}", f"{settings.method} needs a value here, such as 0.5.")
    return value


def _users_method(candidates: DetectionSet, settings: Suppress) -> DetectionSet:
    plugin = load_plugin(settings.method)
    method = plugin() if isinstance(plugin, type) else plugin
    results = []
    for image in candidates:
        kept = method(image[np.arange(len(image))], settings)  # a copy: other settings reuse the candidates
        if not isinstance(kept, Detections):
            raise SettingError("suppress.method", f"{settings.method} must return Detections, not {type(kept)}.")
        results.append(kept)
    return DetectionSet.stack(results)
