"""For retraining: cameras of simulated images, a trainer that knows only the cameras that it saw, and runs with no Ray.

Camera c has the images numbered from c * PER_CAMERA. Those of `CARTS` show a second class.
"""

import json
import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import simulated
from simulated import SIZE, candidates, objects

from ablate.data.pixels import read_image
from ablate.protocol import Device, Handle

PER_CAMERA = 500
CARTS = 9
UNSEEN = 0.2  # the quality on a camera that it never trained on


class Train(simulated.Train):
    epochs: int = 1
    forgets: tuple[int, ...] = ()
    """Cameras on which it ends up poor."""


class Recipe(simulated.Recipe):
    train: Train = Train()


class Learner(simulated.Simulated):
    recipe = Recipe

    def train(self, job, handle):
        train = job.recipe.train
        super().train(replace(job, initial=None), Handle())  # waits, or fails
        numbers = np.array([simulated._number_of(read_image(image.path)[0, 0]) for image in job.data.images])
        right = np.array([_agrees(found, objects(n)) for n, found in zip(numbers, job.data.objects, strict=True)])
        quality = job.initial["quality"].copy() if job.initial else np.full(64, UNSEEN)
        reach = job.recipe.model.quality - 0.2 * math.log10(train.lr / simulated.BEST_LR) ** 2
        for camera in set(numbers // PER_CAMERA):
            quality[camera] = max(0.01, reach * right[numbers // PER_CAMERA == camera].mean())
        quality[list(train.forgets)] = 0.05
        stream = job.initial["stream"] if job.initial else np.array([job.seed])
        return {
            "quality": quality,
            "stream": stream,
            "generation": (job.initial or {}).get("generation", np.zeros(1)) + 1,
        }

    def load(self, recipe, classes, weights, device):
        def detect(canvases, settings):
            scale = min(canvases.shape[2] / SIZE[0], canvases.shape[1] / SIZE[1])
            for number in (simulated._number_of(canvas[0, 0]) for canvas in canvases):
                camera = number // PER_CAMERA % 64
                found = candidates(number, weights["quality"][camera], int(weights["stream"][0]))
                labels = np.full(len(found), (camera == CARTS) * (len(classes) - 1))
                yield found.but(boxes=found.boxes * scale, labels=labels)[found.scores >= settings.min_score]

        return lambda canvases, settings: list(detect(canvases, settings))


def _agrees(found, truth):
    """Whether most labels lie near an object."""
    return len(found) > 0 and np.mean(np.abs(found.boxes[:, None] - truth).max(axis=2).min(axis=1) < 12) > 0.5


def write_camera(folder, camera, numbers=range(60), *, scrambled=(), retouched=False):
    """Adds images to a COCO data set with no split, or replaces them. `scrambled` ones get another's boxes."""
    folder = Path(folder)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    file = folder / "labels.json"
    empty = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 1, "name": "cart" if camera == CARTS else "person"}],
    }
    content = json.loads(file.read_text()) if file.exists() else empty
    for own in numbers:
        number, pixels = camera * PER_CAMERA + own, picture(camera, own, retouched)
        name = f"{number}{'b' * retouched}"
        cv2.imwrite(str(folder / "images" / f"{name}.png"), pixels)
        content["images"] = [image for image in content["images"] if image["id"] != name]
        content["images"].append({"id": name, "file_name": f"{name}.png", "width": SIZE[0], "height": SIZE[1]})
        content["annotations"] = [row for row in content["annotations"] if row["image_id"] != name] + [
            {"id": f"{name}-{at}", "image_id": name, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for at, (x1, y1, x2, y2) in enumerate(objects(number + 40_000 * (own in scrambled)).tolist())
        ]
    file.write_text(json.dumps(content))
    return folder


def write_fixed_camera(folder, numbers):
    """Its frames differ only by noise."""
    write_camera(folder, 0, numbers)
    for number in numbers:
        pixels = picture(0, 1) + np.random.default_rng(number).integers(0, 40, (*SIZE[::-1], 1), np.uint8)
        cv2.imwrite(str(folder / "images" / f"{number}.png"), pixels)
    return folder


def picture(camera, own, retouched=False):
    """BGR. A retouched one is a near-duplicate: another file, and all but the same picture."""
    pixels = simulated._picture(camera * PER_CAMERA + own)[..., ::-1].copy()
    pixels[-1, -1] -= np.uint8(retouched)
    return pixels


def write_study(folder, data, **keys):
    usual = {"name": "people", "trainer": "learning:Learner", "export": True, "ensemble": False, "seeds": 1}
    return simulated.write_study(folder, data, **usual | {"base": {"model.quality": 0.8}} | keys)


def run_without_ray(monkeypatch):
    """What would go to a worker runs in this process."""
    from ablate.engine.runner import Runner
    from ablate.engine.stages import complete

    def run(self, trials, watcher, pending=None):
        for training, own in self.pending(trials).items():
            complete(self.work, training, own, Device(gpu=False))
        through_ray(self, trials, watcher, {})

    through_ray = Runner.run
    monkeypatch.setattr(Runner, "run", run)
    monkeypatch.setattr(Runner, "call", lambda self, function, *given: function(self.work, Device(gpu=False), *given))
