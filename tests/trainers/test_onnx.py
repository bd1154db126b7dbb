import numpy as np
import onnxruntime
import pytest
import torch
from ablate_trainers.dense.network import Network, restored_network
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.state import weights_of
from trainings import resolved

from ablate.errors import ExportError
from ablate.protocol import Device, Handle, Job

FIVE_LEVELS = {"model.strides": [8, 16, 32, 64, 128]}


@pytest.mark.parametrize(
    "settings",
    [
        {"model.heads": "labels"},
        {"model.arch": "ssd", "model.heads": "labels", "model.export_heads": True, "model.last_stride": 1},
        {"model.arch": "retinanet", "model.neck": "hrfpn", "model.quality": "soft_iou", **FIVE_LEVELS},
        {"model.arch": "atss", "model.neck": "balanced_fpn", "model.norm": "group", **FIVE_LEVELS},
        *(pytest.param({"model.arch": arch}, marks=pytest.mark.slow) for arch in ("guided", "reppoints", "yolo")),
    ],
    ids=str,
)
def test_the_onnx_file_equals_the_network_at_any_batch_and_size(data, tmp_path, settings):
    trainer, recipe, classes = DenseTrainer(), resolved(data, settings), data.classes * 2
    two_classes = type(data)(**vars(data) | {"classes": classes, "labelled": data.labelled.repeat(2, axis=1)})
    weights = trainer.train(Job(recipe=recipe, data=two_classes, device=Device(gpu=False)), Handle())
    trainer.export(recipe, classes, weights, tmp_path / "model.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    session, network = onnxruntime.InferenceSession(tmp_path / "model.onnx"), restored_network(recipe, 2, weights)
    heads = ["head_boxes", "head_scores"] if recipe.model.export_heads else []
    assert [output.name for output in session.get_outputs()] == ["boxes", "scores", *heads]
    for shape in ((3, 75, 201, 3), (1, 33, 40, 3)):
        images = torch.randint(0, 256, shape, dtype=torch.uint8)
        with torch.no_grad():
            for theirs, ours in zip(session.run(None, {"images": images.numpy()}), network(images), strict=True):
                np.testing.assert_allclose(theirs, ours, atol=1e-2 if ours.shape[2] == 4 else 1e-5)


def test_a_vit_is_refused_with_a_way_out(data, tmp_path):
    recipe = resolved(data, {"model.backbone": "test_vit", "model.pretrained": False})
    with pytest.raises(ExportError, match="export: false"):
        DenseTrainer().export(recipe, data.classes, weights_of(Network(recipe, 1, False)), tmp_path / "model.onnx")
