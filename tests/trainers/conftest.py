import pytest
import torch
from trainings import blocks


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return blocks(tmp_path_factory.mktemp("blocks"))


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)
