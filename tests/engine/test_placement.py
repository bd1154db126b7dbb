import numpy as np
import pytest

from ablate.engine.placement import Placement, fits, more_gpu_memory, more_host_memory, place
from ablate.errors import InputError
from ablate.study.schema import Resources


def node(cpus, gpus=0, gib=256):
    return {"CPU": cpus, "GPU": gpus, "memory": gib << 30}


@pytest.mark.parametrize(
    ("asked", "nodes", "gpus", "workers", "expected"),
    [
        ({}, [node(2)], 0, [1] * 6, Placement(1, 0, 1, 2, 2)),
        ({}, [node(2)], 0, [1], Placement(2, 0, 2, 1, 1)),
        ({}, [node(2)], 0, [4], Placement(0.5, 0, 1, 4, 4)),
        ({}, [node(64, gib=24)], 0, [1] * 99, Placement(8, 0, 8, 8, 8)),
        ({"max_concurrent": 1}, [node(8)], 0, [1] * 6, Placement(8, 0, 8, 1, 1)),
        ({}, [node(32, 4)] * 2, 8, [1] * 20, Placement(8, 1, 8, 8, 8)),
        ({"max_gpus": 4}, [node(32, 8)], 4, [2] * 20, Placement(8, 1, 8, 4, 4)),
        ({"gpus_per_trial": 0.25}, [node(16, 1)], 1, [1] * 20, Placement(4, 0.25, 4, 4, 4)),
        ({}, [node(64), node(8, 4)], 4, [1] * 20, Placement(2, 1, 2, 4, 4)),  # the head's cores are no use to GPUs
        ({}, [node(3)] * 2, 0, [3], Placement(1, 0, 1, 6, 6)),  # two cores each would fit only two workers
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


def test_every_placement_fits_its_cluster():
    rng = np.random.default_rng(0)
    for _ in range(300):
        nodes = [node(int(rng.integers(1, 9)), int(rng.integers(0, 4))) for _ in range(rng.integers(1, 4))]
        gpus = sum(each["GPU"] for each in nodes)
        widest = int(rng.integers(1, (gpus or 6) + 1))
        bundles = place(Resources(), nodes, gpus, [widest, 1, 1]).bundles(widest)
        for bundle in bundles:
            home = next(each for each in nodes if all(each[name] >= need - 1e-9 for name, need in bundle.items()))
            home.update({name: home[name] - need for name, need in bundle.items()})


def test_more_room_is_a_whole_gpu_then_a_larger_one_and_keeps_the_threads():
    kinds = {"accelerator_type:T4": 16, "accelerator_type:A100": 80}
    nodes = [node(16, 2) | {kind: 1} for kind in kinds]
    shared = place(Resources(gpus_per_trial=0.25), nodes, 4, [1] * 99)
    whole = more_gpu_memory(shared, kinds)
    largest = more_gpu_memory(whole, kinds)
    assert (whole.gpus, whole.slots, whole.threads) == (1, 4, shared.threads)
    assert "accelerator_type:A100" in largest.bundles(1)[0] and more_gpu_memory(largest, kinds) is None
    assert fits(largest, nodes, 2) and not fits(largest, nodes, 3)


def test_more_host_memory_is_a_node_without_neighbours():
    nodes = [node(4, gib=16), node(8, gib=64)]
    alone = more_host_memory(place(Resources(), nodes, 0, [1] * 99), nodes, 1)
    assert (alone.cpus, alone.threads, alone.concurrent) == (8, 1, 1) and more_host_memory(alone, nodes, 1) is None
