import pytest

from ablate.engine.placement import Placement, place
from ablate.errors import InputError
from ablate.study.schema import Resources


def node(cpus, gpus=0, gib=256):
    return {"CPU": cpus, "GPU": gpus, "memory": gib << 30}


@pytest.mark.parametrize(
    ("asked", "nodes", "gpus", "workers", "expected"),
    [
        ({}, [node(2)], 0, [1] * 6, Placement(1, 0, 2)),
        ({}, [node(2)], 0, [1], Placement(2, 0, 2)),
        ({}, [node(2)], 0, [4], Placement(0.5, 0, 2)),
        ({}, [node(64, gib=24)], 0, [1] * 99, Placement(8, 0, 8)),
        ({"max_concurrent": 1}, [node(8)], 0, [1] * 6, Placement(8, 0, 1)),
        ({}, [node(32, 4)] * 2, 8, [1] * 20, Placement(8, 1, 8)),
        ({"max_gpus": 4}, [node(32, 8)], 4, [2] * 20, Placement(8, 1, 2)),
        ({"gpus_per_trial": 0.25}, [node(16, 1)], 1, [1] * 20, Placement(4, 0.25, 4)),
    ],
)
def test_trainings_share_the_machines(asked, nodes, gpus, workers, expected):
    assert place(Resources(**asked), nodes, gpus, workers) == expected


@pytest.mark.parametrize(
    ("asked", "gpus", "workers", "words"),
    [
        ({"gpus_per_trial": 1}, 0, [1], "needs 1 GPUs"),
        ({}, 2, [4], "needs 4 GPUs"),
        ({"gpus_per_trial": 2}, 2, [1], "Make them equal"),
        ({"cpus_per_trial": 9}, 0, [1], "largest node has 8"),
    ],
)
def test_what_no_node_has_is_refused_and_not_waited_for(asked, gpus, workers, words):
    with pytest.raises(InputError, match=words):
        place(Resources(**asked), [node(8, gpus)], gpus, workers)
