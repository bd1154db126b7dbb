"""torchvision's RetinaNet, trained by a plain loop on a COCO folder and scored by pycocotools. It uses nothing of ours.

    python -m peers.retinanet FOLDER WIDTH HEIGHT

It is the stronger, second version of that model (GroupNorm, GIoU), on the ImageNet weights that ablate uses. Its
anchors are sized to the data, its cap on detections suits a shelf, and it has our channels-last and mixed precision.
"""

import contextlib
import json
import math
import sys
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.retinanet import RetinaNet, RetinaNetHead
from torchvision.ops import batched_nms, box_convert
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from torchvision.transforms import v2

EPOCHS, BATCH, MAX_DETECTIONS = 3, 2, 300
OPTIMIZERS = {
    "sgd": partial(torch.optim.SGD, lr=0.01, momentum=0.9, weight_decay=1e-4),
    "adamw": partial(torch.optim.AdamW, lr=5e-4, weight_decay=0.05),
}
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def images_of(folder, split, size):
    """Each is scaled to fit `size`, as in ablate. Boxes are scaled with it."""

    def fit(image, target):
        scale = min(size[0] / image.width, size[1] / image.height)
        steps = [v2.Resize((round(image.height * scale), round(image.width * scale))), v2.ToImage()]
        steps += [v2.RandomHorizontalFlip()] * (split == "train") + [v2.ToDtype(torch.float32, scale=True)]
        empty = tv_tensors.BoundingBoxes(torch.empty(0, 4), format="XYXY", canvas_size=(image.height, image.width))
        image, boxes = v2.Compose(steps)(image, target.get("boxes", empty))
        kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
        labels = target.get("labels", torch.empty(0, dtype=torch.long))[kept]
        return image, {"boxes": boxes[kept], "labels": labels, "id": target["image_id"], "scale": scale}

    with contextlib.redirect_stdout(None):
        coco = CocoDetection(Path(folder, "images"), Path(folder, f"annotations/{split}.json"), transforms=fit)
    return wrap_dataset_for_transforms_v2(coco)


def batches_of(images, batch=BATCH, shuffle=False, workers=0):
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": DEVICE.type == "cuda"}
    return DataLoader(images, batch, shuffle, collate_fn=_unzip, **options)


def _unzip(pairs):
    return tuple(zip(*pairs, strict=True))


def smallest_anchor(coco, size):
    """The side of the data's small objects, as the network sees them. torchvision's own is 32."""
    scales = {key: min(size[0] / each["width"], size[1] / each["height"]) for key, each in coco.imgs.items()}
    sides = [math.sqrt(each["bbox"][2] * each["bbox"][3]) * scales[each["image_id"]] for each in coco.anns.values()]
    return min(float(np.quantile(sides, 0.1)), 32)


def build(classes, anchor, backbone="resnet18", pretrained=True):
    """`classes` is one more than the highest category id."""
    pyramid = resnet_fpn_backbone(
        backbone_name=backbone,
        weights=None,
        norm_layer=torch.nn.BatchNorm2d,
        returned_layers=[2, 3, 4],
        extra_blocks=LastLevelP6P7(256, 256),
    )
    if pretrained:
        weights = timm.create_model(backbone, pretrained=True, num_classes=0).state_dict()
        pyramid.body.load_state_dict(weights)
    sides = tuple(tuple(anchor * 2 ** (level + step / 3) for step in range(3)) for level in range(5))
    head = RetinaNetHead(256, 9, classes, norm_layer=partial(torch.nn.GroupNorm, 32))
    head.regression_head._loss_type = "giou"
    model = RetinaNet(pyramid, classes, anchor_generator=AnchorGenerator(sides, ((0.5, 1, 2),) * 5), head=head)
    model.transform.resize = lambda image, target: (image, target)  # the data set has done it
    model.score_thresh, model.nms_thresh, model.detections_per_img = 0.02, 1.0, 5000  # `suppressed` does the rest
    return model.to(DEVICE, memory_format=torch.channels_last)


def autocast():
    capable = torch.cpu.get_capabilities()
    native = DEVICE.type == "cuda" or capable.get("avx512_bf16") or capable.get("amx_bf16")
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=bool(native))


def train(model, batches, optimizer="adamw", epochs=EPOCHS, report=lambda metrics: None):
    trained = [each for each in model.parameters() if each.requires_grad]
    stepper, steps = OPTIMIZERS[optimizer](trained), epochs * len(batches)
    rate = torch.optim.lr_scheduler.LambdaLR(
        stepper, lambda step: min(10 * (step + 1) / steps, (1 + math.cos(math.pi * step / steps)) / 2)
    )
    model.train()
    for _ in range(epochs):
        total = 0
        for images, targets in batches:
            targets = [{name: each[name].to(DEVICE) for name in ("boxes", "labels")} for each in targets]
            with autocast():
                loss = sum(model([image.to(DEVICE, non_blocking=True) for image in images], targets).values())
            stepper.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 10)
            stepper.step()
            rate.step()
            total += loss.detach()
        report({"loss": float(total) / len(batches)})


def trained_on(folder, size, optimizer="adamw", seed=0, report=lambda metrics: None):
    torch.manual_seed(seed)
    images = images_of(folder, "train", size)
    model = build(max(images.coco.cats) + 1, smallest_anchor(images.coco, size))
    train(model, batches_of(images, shuffle=True), optimizer, report=report)
    return model


@torch.no_grad()
def candidates(model, images):
    """By image id: boxes in the original's pixels, scores and labels. One pass serves every NMS setting."""
    found = {}
    for batch, targets in batches_of(images):
        for target, each in zip(targets, model.eval()([image.to(DEVICE) for image in batch]), strict=True):
            found[target["id"]] = (each["boxes"].cpu() / target["scale"], each["scores"].cpu(), each["labels"].cpu())
    return found


def suppressed(found, iou):
    kept = {key: batched_nms(*columns, iou)[:MAX_DETECTIONS] for key, columns in found.items()}
    return {key: tuple(column[kept[key]] for column in columns) for key, columns in found.items()}


def average_precision(truth: COCO, found):
    rows = [
        torch.column_stack([torch.full_like(scores, key), box_convert(boxes, "xyxy", "xywh"), scores, labels])
        for key, (boxes, scores, labels) in found.items()
    ]
    with contextlib.redirect_stdout(None):
        truth.dataset.setdefault("info", {})
        evaluation = COCOeval(truth, truth.loadRes(torch.cat(rows).numpy()), "bbox")
        evaluation.params.maxDets = [MAX_DETECTIONS]
        evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, 1e10]], ["all"]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return float(precision[precision >= 0].mean())


if __name__ == "__main__":
    data, canvas = sys.argv[1], (int(sys.argv[2]), int(sys.argv[3]))
    val = images_of(data, "val", canvas)
    print(json.dumps({"ap": average_precision(val.coco, suppressed(candidates(trained_on(data, canvas), val), 0.5))}))
