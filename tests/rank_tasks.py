"""What each process runs in tests/trainers/test_workers.py. A spawned process must be able to import it."""

import torch
from ablate_trainers.dense.norms import SyncNorm
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.devices import training_process
from ablate_trainers.two_stage.trainer import TwoStageTrainer


class SmoothBackbone(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = torch.nn.ModuleList(
            torch.nn.Sequential(torch.nn.Conv2d(before, 8, step, step), torch.nn.BatchNorm2d(8), torch.nn.SiLU())
            for before, step in ((3, 8), (8, 2), (8, 2))
        )

    def forward(self, images):
        return [images := stage(images) for stage in self.stages]


def train_rank(job, handle):
    return DenseTrainer().train(job, handle), handle


def train_two_stage(job, handle):
    return TwoStageTrainer().train(job, handle), handle


def norm_on_part(job, inputs, weights, split):
    part = slice(split, None) if job.rank.index else slice(split)
    with training_process(job):
        norm, own = SyncNorm(torch.nn.BatchNorm2d(inputs.shape[1])), torch.tensor(inputs[part], requires_grad=True)
        torch.nn.init.constant_(norm.weight, 1.5)
        outputs = norm(own)
        (outputs * torch.tensor(weights[part])).sum().backward()
    results = {
        "outputs": outputs.detach(),
        "input_grad": own.grad,
        "weight_grad": norm.weight.grad,
        "bias_grad": norm.bias.grad,
        "running": torch.stack([norm.running_mean, norm.running_var]),
    }
    return {name: tensor.numpy() for name, tensor in results.items()}
