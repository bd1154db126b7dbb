"""A detector that is a small real ONNX network, with no torch: it finds dark squares of one size on a light ground."""

import json

import cv2
import numpy as np

from ablate import recipe as shared
from ablate.deploy.sessions import import_onnxruntime
from ablate.inference.detector import top_candidates
from ablate.protocol import Abilities, Trainer

SIDE = 16  # of a square, in pixels
SIZE = (160, 128)


class Model(shared.Model):
    error: float = 1.5
    """The spread of its boxes' corners, in pixels. Each seed errs in its own way."""
    export_shift: float = 0.0
    """A fault: the exported boxes lie this far to the right."""
    gain: float = 1.0
    """Multiplies the scores."""
    fixed_size: bool = False


class Recipe(shared.Recipe):
    input: shared.Input = shared.Input(size=SIZE)
    model: Model = Model()
    predict: shared.Predict = shared.Predict(min_score=0.005)
    suppress: shared.Suppress = shared.Suppress(iou=0.3, min_score=0.005)


class Squares(Trainer):
    recipe = Recipe
    abilities = Abilities(candidates=True, onnx=True)

    def train(self, job, handle):
        kernel = np.random.default_rng(job.seed).normal(0, 1, (4, 3, SIDE, SIDE))
        return {"errors": (kernel - kernel.mean(axis=(1, 2, 3), keepdims=True)).astype(np.float32)}

    def load(self, recipe, classes, weights, device):
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(network(recipe.model, weights, 0), options, ["CPUExecutionProvider"])

        def detect(canvases, settings):
            if recipe.model.fixed_size and canvases.shape[1:3] != SIZE[::-1]:
                raise ValueError("one size only")
            return top_candidates(*session.run(None, {"images": canvases}), settings)

        return detect

    def export(self, recipe, classes, weights, path):
        path.write_bytes(network(recipe.model, weights, recipe.model.export_shift))


class WithoutOnnx(Squares):
    abilities = Abilities(candidates=True)


def network(model, weights, shift):
    """A box for every fourth pixel. Its score is the darkness around it, and its error comes from the texture there."""
    import onnx

    graph = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        squares (uint8[B, H, W, 3] images) => (float[B, N, 4] boxes, float[B, N, 1] scores) {
            last = Cast <to = 1> (images)
            pixels = Transpose <perm = [0, 3, 1, 2]> (last)
            signed = Conv (pixels, darken, dark_bias)
            dark = Relu (signed)
            logits = Conv <strides = [4, 4]> (dark, window, window_bias)
            errors = Conv <strides = [4, 4]> (dark, texture)
            chances = Sigmoid (logits)
            scaled = Mul (chances, gain)
            scores = Reshape (scaled, score_shape)
            wide = Mul (logits, zero)
            steps = Add (wide, stride)
            x = CumSum <exclusive = 1> (steps, across)
            y = CumSum <exclusive = 1> (steps, down)
            origins = Concat <axis = 1> (x, y, x, y)
            exact = Add (origins, corners)
            planes = Add (exact, errors)
            rows = Transpose <perm = [0, 2, 3, 1]> (planes)
            boxes = Reshape (rows, box_shape)
        }""")
    floats = {
        "darken": -np.eye(3).reshape(3, 3, 1, 1) / 100,
        "dark_bias": [1.1] * 3,
        "window": np.full((1, 3, SIDE, SIDE), 40 / (3 * SIDE * SIDE * 0.7)),
        "window_bias": [-38],
        "texture": weights["errors"] * model.error / 6.4,
        "corners": np.reshape([shift, 0, SIDE + shift, SIDE], (4, 1, 1)),
        **{"gain": model.gain, "zero": 0, "stride": 4},
    }
    whole = {"score_shape": [0, -1, 1], "box_shape": [0, -1, 4], "across": 3, "down": 2}
    for kind, values in {np.float32: floats, np.int64: whole}.items():
        graph.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(v, kind), n) for n, v in values.items())
    return graph.SerializeToString()


def picture(number, size=SIZE):
    """[H, W, 3] RGB, and its squares [N, 4]."""
    random = np.random.default_rng(number)
    pixels = random.integers(150, 256, (size[1], size[0], 3), np.uint8)
    cells = np.argwhere(random.random((size[0] // 32, size[1] // 32)) < 0.6)
    corners = 32 * cells + 4 * random.integers(1, 3, cells.shape)
    for x, y in corners:
        pixels[y : y + SIDE, x : x + SIDE] = random.integers(0, 80, (SIDE, SIDE, 3))
    return pixels, np.hstack([corners, corners + SIDE])


def write_squares(folder, size=SIZE, train=4, val=12, test=6):
    """A COCO data set."""
    (folder / "annotations").mkdir(parents=True)
    (folder / "images").mkdir()
    numbers = iter(range(train + val + test))
    for split, count in {"train": train, "val": val, "test": test}.items():
        images, annotations = [], []
        for number in (next(numbers) for _ in range(count)):
            pixels, squares = picture(number, size)
            cv2.imwrite(str(folder / f"images/{number}.png"), pixels[..., ::-1])
            images.append({"id": number, "file_name": f"{number}.png", "width": size[0], "height": size[1]})
            annotations += [
                {"image_id": number, "category_id": 7, "bbox": [x, y, SIDE, SIDE]} for x, y, _, _ in squares.tolist()
            ]
        numbered = [annotation | {"id": index} for index, annotation in enumerate(annotations, 1)]
        content = {"images": images, "annotations": numbered, "categories": [{"id": 7, "name": "box <b>*|"}]}
        (folder / f"annotations/{split}.json").write_text(json.dumps(content))
    return folder
