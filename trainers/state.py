"""Modules and optimizers as plain arrays, which the store keeps as safetensors."""

import torch
from torch import nn
from torch.optim import Optimizer

from ablate.protocol import Weights

_GROUPS = "class_groups"


def weights_of(module: nn.Module) -> Weights:
    return _arrays(module.state_dict())


def load_weights(module: nn.Module, weights: Weights) -> None:
    """Fills every tensor of the module. `weights` may hold more."""
    module.load_state_dict({name: torch.tensor(weights[name]) for name in module.state_dict()})


def mark_class_rows(layer: nn.Module, groups: int = 1) -> None:
    """Tells `warm_start` that the layer's outputs are `groups` runs, each of which ends with one row per class."""
    vars(layer)[_GROUPS] = groups


def warm_start(module: nn.Module, initial: Weights) -> None:
    """Takes an earlier training's weights. A branch that it dropped, and classes added since, keep their own."""
    weights = weights_of(module)
    for name in weights.keys() & initial.keys():
        groups = getattr(module.get_submodule(name.rpartition(".")[0]), _GROUPS, None)
        if groups is None:
            weights[name] = initial[name]
        else:
            known = initial[name].reshape(groups, -1)
            weights[name].reshape(groups, -1)[:, : known.shape[1]] = known
    load_weights(module, weights)


def optimizer_arrays(optimizer: Optimizer) -> Weights:
    state = optimizer.state_dict()["state"]
    return _arrays({f"optimizer.{index}.{name}": value for index in state for name, value in state[index].items()})


def load_optimizer(optimizer: Optimizer, arrays: Weights) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, array in arrays.items():
        if key.startswith("optimizer."):
            _, index, name = key.split(".")
            value = torch.tensor(array)
            if name != "step":  # fused optimizers walk memory in order, so moments need their parameter's layout
                value = torch.empty_like(parameters[int(index)]).copy_(value)
            state.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _arrays(tensors: dict[str, torch.Tensor]) -> Weights:
    return {name: tensor.detach().cpu().numpy().copy(order="C") for name, tensor in tensors.items()}
