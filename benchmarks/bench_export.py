"""An exported model beside the same model in eager torch, from pixels to final boxes, through `ablate.load_model`.

Both sides have our resizing and suppression. The model is the default one, briefly trained on shelves.
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from ablate_trainers.dense.trainer import DenseTrainer
from side_by_side import DATA, Table
from torch.utils.flop_counter import FlopCounterMode

import ablate
from ablate.data.pixels import read_image
from ablate.deploy.bundle import Bundle, Member
from ablate.deploy.reduced import to_int8
from ablate.protocol import Device, Handle, Job
from ablate.store.files import encode_tensors

THREADS = 1
FILES = {"eager": "network.safetensors", "fp32": "network.onnx", "int8": "network.onnx"}


def limit(table: Table, eager: Callable[[], object]) -> None:
    """The network's multiplications, as one product of square matrices: the fastest that this core does them."""
    with FlopCounterMode(display=False) as counter:
        eager()
    flops = counter.get_total_flops()
    square = torch.ones(2 * [round((flops / 2) ** (1 / 3))])
    table.alone(f"The same {flops / 1e9:.1f} GFLOP in one matrix product", lambda: square @ square)


def main() -> None:
    table, trainer, data = Table(__doc__), DenseTrainer(), ablate.load_dataset(DATA / "shelves")
    train, images = data.split("train").take(np.arange(48)), [read_image(each.path) for each in data.images[-10:]]
    recipe = trainer.resolve(trainer.recipe(train={"epochs": 1}), train)
    with ProcessPoolExecutor(1) as apart:  # a training tunes its process's allocator
        weights = apart.submit(
            trainer.train, Job(recipe=recipe, data=train, device=Device(threads=2)), Handle()
        ).result()
    with tempfile.TemporaryDirectory() as scratch:
        paths = {kind: Path(scratch, kind, file) for kind, file in FILES.items()}
        for path in paths.values():
            path.parent.mkdir()
        paths["eager"].write_bytes(encode_tensors(weights))
        trainer.export(recipe, data.classes, weights, paths["fp32"])
        paths["int8"].write_bytes(to_int8(paths["fp32"].read_bytes(), (each[None, ::2, ::2] for each in images)))
        for size in ((320, 320), (1024, 1000), (800, 600), (1200, 800)):
            sized, models = recipe.but(predict=recipe.predict.but(size=size)), {}
            for kind, path in paths.items():
                member = Member.of(path.name, 1, "dense", sized, None)
                Bundle(key="0", classes=data.classes, members=(member,), fusion_iou=None, card={}).write(path.parent)
                models[kind] = ablate.load_model(path.parent, threads=THREADS)
            best = {kind: model(images[0]).scores[:20] for kind, model in models.items()}
            np.testing.assert_allclose(best["fp32"], best["eager"], atol=1e-3)
            calls = {kind: lambda model=model: model(images[0]) for kind, model in models.items()}
            for kind in ("fp32", "int8"):
                table.compare(f"One image, {size[0]} x {size[1]}, {kind}", "eager torch", calls[kind], calls["eager"])
            if size == (320, 320):
                table.alone("Ten images, 320 x 320, fp32", lambda model=models["fp32"]: model(images))
                table.alone("A hundred images, 320 x 320, fp32", lambda model=models["fp32"]: model(10 * images))
                limit(table, calls["eager"])


if __name__ == "__main__":
    main()
