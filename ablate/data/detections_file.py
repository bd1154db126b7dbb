"""Files of detections, ours or any other system's: read, lined up, and written."""

from .alignment import Aligned, align_files, align_to_truth
from .detection_readers import DetectionFile, read_detections
from .writing import check_output, write_detections

__all__ = [
    "Aligned",
    "DetectionFile",
    "align_files",
    "align_to_truth",
    "check_output",
    "read_detections",
    "write_detections",
]
