"""What runs inside Ray's workers. They are reused, so what is costly to set up is kept between trainings."""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import ray

from ..errors import InputError
from ..outages import OutageError
from ..privacy import without_credentials
from ..protocol import Weights
from .nodes import start_on, this_node
from .parcel import Parcel
from .placement import Placement
from .ranks import ranks_of, worker_device
from .stages import complete
from .workspace import Workspace

T = TypeVar("T")

REFUSAL = "ablate_refusal"


def trainable(config: dict[str, Any], work: Parcel[Workspace], placement: Placement) -> None:
    from ray import tune  # seconds that the other workers can save

    on_step = tune.report if config["reports"] else lambda row: None
    refusal = ""
    try:
        workspace = work.open_once()
        training, trials = pickle.loads(config["task"])
        ranks = partial(ranks_of, work, placement)
        complete(workspace, training, trials, worker_device(placement.threads), ranks, on_step)
    except (InputError, OutageError) as error:  # other code, or no store: it would fail every training after this
        refusal = f"Node {this_node(ray)}: {without_credentials(str(error))}"
    tune.report({REFUSAL: refusal})


def call_with(
    function: Callable[..., T], work: Parcel[Workspace], arguments: Parcel[tuple[Any, ...]], threads: int
) -> T:
    return function(work.open_once(), worker_device(threads), *arguments.open())


def fetch_beside_driver(node_id: str, fetch: Callable[[], Weights]) -> Weights:
    """Workers are often offline, where the driver's node is not."""
    try:
        return ray.get(start_on(ray, node_id, fetch))
    except (ray.exceptions.RayError, TypeError):  # TypeError: it does not pickle
        return fetch()
