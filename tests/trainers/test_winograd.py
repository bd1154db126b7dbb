import copy

import pytest
import torch
from ablate_trainers.winograd import Winograd, use_winograd
from torch import nn


def assert_near(found, exact):
    assert (found - exact).abs().max() <= 2e-5 * exact.abs().max()


@pytest.mark.parametrize("step", [2, 4])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 9), (4, 8), (7, 5), (13, 18)])
def test_values_and_gradients_are_those_of_a_convolution_in_float64(step, height, width):
    torch.manual_seed(0)
    maps, weight = torch.randn(3, 19, height, width, requires_grad=True), torch.randn(10, 19, 3, 3, requires_grad=True)
    found, exact = Winograd.apply(maps, weight, step), nn.functional.conv2d(maps.double(), weight.double(), padding=1)
    grad = torch.randn_like(found)
    assert_near(found, exact)
    for pair in zip(*(torch.autograd.grad(each, (maps, weight), grad) for each in (found, exact)), strict=True):
        assert_near(*pair)


def test_a_network_trains_as_before_and_predicts_bit_for_bit():
    torch.manual_seed(0)
    others = [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}]
    layers = [nn.Conv2d(128, 128, 3, padding=1, **options) for options in ({}, {"bias": False}, *others)]
    plain, maps = nn.Sequential(layers[0], nn.Tanh(), *layers[1:]), torch.randn(2, 128, 23, 24)
    plain[0].weight.requires_grad_(False)
    use_winograd(fast := copy.deepcopy(plain))
    assert not torch.equal(fast(maps), plain(maps))
    for network in (plain, fast):
        network(maps).square().sum().backward()
    for found, exact in zip([*fast.parameters()][1:], [*plain.parameters()][1:], strict=True):
        assert_near(found.grad, exact.grad)
    assert torch.equal(fast.eval()(maps), plain.eval()(maps))
    assert fast.state_dict().keys() == plain.state_dict().keys()


def test_a_layer_that_its_network_runs_in_another_precision_is_a_plain_convolution():
    plain, maps = nn.Conv2d(128, 128, 3, padding=1), torch.randn(2, 128, 8, 8)
    use_winograd(fast := copy.deepcopy(plain))
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(fast(maps), plain(maps))
    assert torch.equal(fast.double()(maps.double()), plain.double()(maps.double()))
