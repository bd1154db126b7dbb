"""The simulated trainer, writing down where each of its epochs ran, and failing as its recipe asks."""

import json
import os
import time
from pathlib import Path

import numpy as np
import simulated

from ablate.protocol import Abilities


class Train(simulated.Train):
    log: str = ""
    needs_gpus: float = 0
    """With a smaller share of a GPU it runs out of memory."""
    downloads: bool = False


class Recipe(simulated.Recipe):
    train: Train = Train()


class Witness(simulated.Simulated):
    recipe = Recipe
    abilities = Abilities(resume=True, candidates=True, workers=True)

    def train(self, job, handle):
        import ray

        train, context, report = job.recipe.train, ray.get_runtime_context(), handle.report
        bundle = ray.util.get_current_placement_group().bundle_specs[job.rank.index]
        if bundle.get("GPU", 0) < train.needs_gpus:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if train.downloads:
            assert handle.pinned("hub/weights", download)["w"].tolist() == [1, 2]
        where = {"pid": os.getpid(), "node": context.get_node_id(), "gpus": ray.get_gpu_ids(), "bundle": bundle}

        def note_and_report(step, *rest):
            row = {"training": [train.lr, job.seed], "rank": job.rank.index, "step": step, "at": time.time(), **where}
            (saving := Path(train.log).with_name(f"saving-{os.getpid()}")).touch()
            with Path(train.log).open("a") as log:
                log.write(json.dumps(row) + "\n")
            report(step, *rest)
            saving.unlink()
            while saving.with_name("hold").exists():
                time.sleep(0.05)

        handle.report = note_and_report
        return super().train(job, handle)


def download():
    if os.environ.get("OFFLINE"):
        raise ConnectionError("no route to the hub")
    return {"w": np.array([1, 2])}
