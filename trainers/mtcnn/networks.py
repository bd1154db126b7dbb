"""P-Net, R-Net and O-Net, for a window of any shape."""

import torch
from torch import Tensor, nn

from ablate.boxes.resize import PAD_VALUE

from .recipe import STAGES, MtcnnModel
from .windows import Size

STRIDE = 2  # of the first network's windows
# For each network: the channels of each 3 x 3 convolution, whether a pooling follows it, and the last layer's width.
LAYERS = (
    (((16, True), (16, False)), 32),
    (((32, True), (48, True), (64, False)), 128),
    (((32, True), (64, True), (64, True), (128, False)), 256),
)


class Network(nn.Module):
    """All convolutions. The first network has no padding, so that it scores a whole image as it would each window."""

    def __init__(self, stage: int, model: MtcnnModel, classes: int) -> None:
        super().__init__()
        assert model.window is not None
        self.window: Size = (model.window[0] << stage, model.window[1] << stage)
        (convolutions, last), width = LAYERS[stage], model.width if stage else 1.0
        layers: list[nn.Module] = []
        inputs, (columns, rows) = 3, self.window
        for index, (channels, pooled) in enumerate(convolutions):
            outputs, padding = round(channels * width), int(stage > 0 and index > 0)
            layers += [nn.Conv2d(inputs, outputs, 3, padding=padding, bias=False), *[nn.MaxPool2d(2)] * pooled]
            layers += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
            inputs, columns, rows = outputs, *((side - 2 + 2 * padding) >> pooled for side in (columns, rows))
        outputs = round(last * width)
        layers += [nn.Conv2d(inputs, outputs, (rows, columns), bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers)
        self.outputs = nn.Conv2d(outputs, 4 + classes, 1)
        with torch.no_grad():  # at first, a box stays near its window
            for parameter in self.outputs.parameters():
                parameter[:4] *= 0.1

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """[B, H, W, 3] uint8 to corner offsets [B, rows, columns, 4] and logits [B, rows, columns, classes]."""
        outputs = self.outputs(self.layers((pixels.permute(0, 3, 1, 2).float() - PAD_VALUE) / 64))
        outputs = outputs.permute(0, 2, 3, 1).float()
        return outputs[..., :4], outputs[..., 4:]


def build_networks(model: MtcnnModel, classes: int) -> nn.ModuleList:
    networks = nn.ModuleList(Network(stage, model, classes) for stage in range(STAGES))
    return networks.to(memory_format=torch.channels_last)
