"""A cluster's nodes: those that are up, and those that its autoscaler can add."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

from ..errors import InputError
from ..privacy import without_credentials

T = TypeVar("T")
Amounts = dict[str, float]  # Ray's resources of one node

MAX_NODES_OF_A_KIND = 10_000  # stands for "no limit"
MAX_NAMED = 4
MAX_SILENT_MINUTES = 20


@dataclass(frozen=True, eq=False)
class Node:
    id: str
    name: str  # for people: its name or address, its host, and the start of Ray's id
    resources: Amounts


def live_nodes(ray: ModuleType) -> list[Node]:
    """Those that take work. A head with no CPUs takes none."""
    return [
        Node(
            node["NodeID"],
            f"{node['NodeName']} (host {node['NodeManagerHostname']}, Ray node {node['NodeID'][:8]})",
            node["Resources"],
        )
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]


def this_node(ray: ModuleType) -> str:
    own = ray.get_runtime_context().get_node_id()
    return next((node.name for node in live_nodes(ray) if node.id == own), own)


def possible_nodes(ray: ModuleType) -> list[Amounts]:
    """The cluster at its largest."""
    live = [node.resources for node in live_nodes(ray)]
    config = ray._private.state.state.get_cluster_config()  # what the autoscaler reported; Ray has no public call
    scaled = [
        resources
        for group in (config.node_group_configs if config else ())
        if (resources := dict(group.resources)).get("CPU")
        for _ in range(MAX_NODES_OF_A_KIND if group.max_count < 0 else min(group.max_count, MAX_NODES_OF_A_KIND))
    ]
    return max(live, scaled, key=lambda nodes: [sum(node.get(kind, 0) for node in nodes) for kind in ("GPU", "CPU")])


def start_on(ray: ModuleType, node_id: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Reserves nothing, and so starts also on a node that is busy."""
    there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(apply).options(num_cpus=0, scheduling_strategy=there).remote(function, *arguments)


def answers_of(ray: ModuleType, nodes: list[Node], function: Callable[..., T], *arguments: Any) -> dict[Node, T]:
    """Asks each node, and names those that fail. One that is lost meanwhile is left out."""
    answers, failed = {}, defaultdict(list)
    tasks = {start_on(ray, node.id, function, *arguments): node for node in nodes}
    for minutes in itertools.count(1):
        if not (silent := ray.wait(list(tasks), num_returns=len(tasks), timeout=60)[1]):
            break
        names = some([tasks[task].name for task in silent], "; ")
        message = f"Node {names}: no answer in {minutes} min. Is it installing packages, or does a mount hang?"
        if minutes >= MAX_SILENT_MINUTES:
            raise InputError(message)
        logging.getLogger("ablate").warning(message)
    for task, node in tasks.items():
        try:
            answers[node] = ray.get(task)
        except ray.exceptions.RayError as error:
            if node.id in {alive.id for alive in live_nodes(ray)}:
                failed[_explain(getattr(error, "cause", error))].append(node.name)
    if failed:
        raise InputError("\n".join(f"Node {some(names, '; ')}: {cause}" for cause, names in failed.items()))
    return answers


def some(names: list[str], separator: str) -> str:
    rest = len(names) - MAX_NAMED
    return separator.join(names[:MAX_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    cause = without_credentials(str(error)).strip().rpartition("\n")[2]
    return f"it cannot run ablate ({cause}). Install the same version there, or use `ablate submit`."


def apply(function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)
