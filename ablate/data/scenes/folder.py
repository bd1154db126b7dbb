"""Write the scenes as a COCO data set."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
from filelock import FileLock
from pydantic import Field

from ...errors import InputError
from ...recipe import Count, Positive, Section
from ..cache import cache_folder
from .clip import Clip
from .skeleton import KEYPOINTS

_JPEG_QUALITY = 92


class SceneSettings(Section):
    train_clips: Count = 120
    val_clips: Count = 40
    test_clips: Count = 40
    frames_per_clip: Count = 2
    frame_seconds: Positive = 2.0
    """Time between frames. Long, so that frames differ; use 0.1 or less for tracking."""
    size: tuple[Annotated[int, Field(ge=64, le=3840)], Annotated[int, Field(ge=192, le=2160)]] = (320, 240)
    """Width and height. People scale with the height; below 192 a far head is too small to draw."""
    seed: Annotated[int, Field(ge=0)] = 0


DEFAULT_SCENES = SceneSettings()


def write_scenes(folder: Path, settings: SceneSettings = DEFAULT_SCENES) -> None:
    """Write `annotations/{train,val,test}.json` and `images/*.jpg` into a new or empty folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already holds something. Give a new or empty folder for the scenes.")
    (folder / "images").mkdir(parents=True)
    (folder / "annotations").mkdir()
    video_id = image_id = annotation_id = first_track = 1
    splits = {"train": settings.train_clips, "val": settings.val_clips, "test": settings.test_clips}
    for split_number, (split, clips) in enumerate(splits.items()):
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for clip_number in range(clips):
            # A stream for each clip, so that asking for more clips changes none of the others.
            clip = Clip(np.random.default_rng([settings.seed, split_number, clip_number]), settings.size)
            for frame_id in range(settings.frames_per_clip):
                frame = clip.frame(frame_id * settings.frame_seconds)
                name = f"{split}_{clip_number:04d}_{frame_id:04d}.jpg"
                bgr = cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2BGR)
                jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
                (folder / "images" / name).write_bytes(jpeg.tobytes())
                place = {"id": image_id, "file_name": name, "video_id": video_id, "frame_id": frame_id}
                images.append(place | {"width": settings.size[0], "height": settings.size[1]})
                for person, label in frame.people.items():
                    ids = {"id": annotation_id, "image_id": image_id, "category_id": 1}
                    annotations.append(ids | {"track_id": first_track + person} | label)
                    annotation_id += 1
                image_id += 1
            video_id += 1
            first_track += len(clip.crowd)
        categories = [{"id": 1, "name": "person", "keypoints": KEYPOINTS}]
        info = {"description": "Generated crowd scenes", "settings": settings.model_dump()}
        document = {"info": info, "categories": categories, "images": images, "annotations": annotations}
        (folder / "annotations" / f"{split}.json").write_text(json.dumps(document, separators=(",", ":")))


def scenes_folder(settings: SceneSettings = DEFAULT_SCENES) -> Path:
    """The scenes in the machine's cache, made on first use. Treat the folder as read-only."""
    key = hashlib.sha256(settings.model_dump_json().encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        key.update(source.read_bytes())
    folder = cache_folder("scenes") / key.hexdigest()[:16]
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)  # left by a maker that was killed
            write_scenes(partial, settings)
            partial.rename(folder)
    return folder
