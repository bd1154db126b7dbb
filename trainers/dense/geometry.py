"""Where a resolved model's cells lie. No torch."""

from .recipe import PyramidModel


def last_map_stride(model: PyramidModel) -> int:
    """The real stride of the backbone's last map, after any stride removal."""
    assert model.backbone_stride is not None
    return model.backbone_stride >> (model.dilated_stages or 0)


def real_strides(model: PyramidModel) -> list[int]:
    """The spacing of each level's cells. Stride removal makes cells denser, and leaves the anchors' size alone."""
    assert model.strides is not None and model.backbone_stride is not None
    last, cut = last_map_stride(model), model.backbone_stride
    return [min(stride, last) if stride <= cut else stride // cut * last for stride in model.strides]
