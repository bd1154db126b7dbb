"""One training step of our Faster R-CNN beside torchvision's: forward, loss, backward and SGD, in fp32.

Both have the same backbone, FPN, anchors, canvas, proposal counts and sample sizes, and the same frozen layers.
"""

import numpy as np
import torch
from ablate_trainers.devices import claim_device
from ablate_trainers.pipeline.batch import Batch, Truth
from ablate_trainers.two_stage.objective import Objective
from ablate_trainers.two_stage.recipe import TwoStageRecipe
from side_by_side import Table
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from ablate.boxes.detections import Detections
from ablate.protocol import Device

OBJECTS = 147  # SKU-110K's mean per image
CASES = [("resnet18", (320, 256)), ("resnet50", (640, 480))]


def ours(backbone, canvases, boxes, device):
    model = {"backbone": backbone, "backbone_stride": 32, "frozen_stride": 4, "norm": "frozen", "channels": 256}
    model |= {"strides": (4, 8, 16, 32, 64), "anchor_scales": 8, "anchor_ratios": (0.5, 1, 2)}
    model |= {"proposals": 1000, "roi_width": 1024, "roi_norm": False}
    recipe = TwoStageRecipe(model=model, loss={"proposals": 2000, "rpn_samples": 256, "roi_samples": 512})
    objective = Objective(recipe, 1).to(device, memory_format=torch.channels_last).train()
    truth = [Detections(each, extras={"ignore": np.zeros(len(each), bool)}) for each in boxes]
    batch = Batch(canvases, Truth.stack(truth, np.ones((len(truth), 1), bool))).to(device)
    return objective, lambda: objective(batch)


def theirs(backbone, canvases, boxes, device):
    """Its defaults are the counts above. Its own resizing is turned off."""
    network = FasterRCNN(resnet_fpn_backbone(backbone_name=backbone, weights=None), 2).to(device).train()
    network.transform.resize = lambda image, target: (image, target)
    images = list((canvases.to(device).permute(0, 3, 1, 2) / 255).contiguous())
    labels = torch.ones(OBJECTS, dtype=torch.long, device=device)
    targets = [{"boxes": torch.tensor(each, device=device), "labels": labels} for each in boxes]
    return network, lambda: network(images, targets)


def step_of(network, losses):
    """Random weights under frozen norms would overflow, so each residual branch starts near 0, as timm's do."""
    for name, tensor in network.state_dict().items():
        if ".layer" in name and name.endswith(("bn2.weight", "bn3.weight")):
            tensor.fill_(0.1)
    optimizer = torch.optim.SGD([each for each in network.parameters() if each.requires_grad], 1e-4, momentum=0.9)

    def step():
        loss = sum(losses().values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert loss.isfinite()  # which also waits for a GPU

    step()
    return step


def main():
    table, rng, device = Table(__doc__), np.random.default_rng(0), claim_device(Device(threads=1))
    for backbone, (width, height) in CASES:
        torch.manual_seed(0)
        canvases = torch.randint(0, 256, (1, height, width, 3), dtype=torch.uint8)
        corners = rng.uniform(0, 0.88, (1, OBJECTS, 2))
        boxes = np.dstack([corners, corners + rng.uniform(0.04, 0.12, corners.shape)]) * [width, height, width, height]
        steps = (step_of(*build(backbone, canvases, boxes.astype(np.float32), device)) for build in (ours, theirs))
        table.compare(f"Faster R-CNN step, {backbone}, {width} x {height}, {device.type}", "torchvision", *steps)


if __name__ == "__main__":
    main()
