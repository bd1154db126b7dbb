"""The stock stack's study: Ray Tune with reused actors, torchvision, pycocotools, ensemble-boxes and MLflow's callback.

    python -m peers.study FOLDER '{"optimizers": [...], "sides": [...], "ious": [...]}'

Ours is only the start of Ray, which keeps it on loopback. The results go to the working folder.
"""

import json
import os
import sys
from pathlib import Path

from ablate.engine.cluster import Cluster
from ablate.privacy import silence_telemetry
from ablate.study.schema import Resources


def trial(config):
    import torch
    from ray import tune

    from . import retinanet

    torch.set_num_threads(config["threads"])
    size = (config["side"], config["side"])
    model = retinanet.trained_on(config["data"], size, config["optimizer"], report=tune.report)
    val = retinanet.images_of(config["data"], "val", size)
    found = retinanet.candidates(model, val)
    scores = {iou: retinanet.average_precision(val.coco, retinanet.suppressed(found, iou)) for iou in config["ious"]}
    best, file = max(scores, key=scores.get), Path(config["results"], f"{config['optimizer']}-{config['side']}.pt")
    torch.save({"weights": model.state_dict(), "boxes": retinanet.suppressed(found, best)}, file)
    tune.report({"ap": scores[best], "file": str(file)} | {f"ap_at_{iou}": ap for iou, ap in scores.items()})


def ensemble_ap(data, files):
    """The best fusion of the two best trainings, of the three best, and so on."""
    import torch
    from ensemble_boxes import weighted_boxes_fusion

    from . import retinanet

    truth, members = retinanet.images_of(data, "val", (1, 1)).coco, [torch.load(file)["boxes"] for file in files]

    def fuse(chosen, key):
        frame = torch.tensor([truth.imgs[key]["width"], truth.imgs[key]["height"]] * 2)
        boxes, scores, labels = zip(*(member[key] for member in chosen), strict=True)
        columns = [(each / frame).clamp(0, 1) for each in boxes], scores, labels
        fused = weighted_boxes_fusion(*([each.numpy() for each in column] for column in columns))
        boxes, scores, labels = (torch.tensor(column, dtype=torch.float32) for column in fused)
        return boxes * frame, scores, labels

    fusions = ({key: fuse(members[:count], key) for key in truth.imgs} for count in range(2, len(members) + 1))
    return max(retinanet.average_precision(truth, fusion) for fusion in fusions)


def main(data, grid):
    silence_telemetry()
    results, trainings = Path.cwd(), len(grid["optimizers"]) * len(grid["sides"])
    with Cluster(None, Resources()) as cluster:
        gpus = cluster.ray.cluster_resources().get("GPU", 0)
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        threads = max(1, os.cpu_count() // int(min(gpus or trainings, trainings)))
        space = {"optimizer": tune.grid_search(grid["optimizers"]), "side": tune.grid_search(grid["sides"])}
        callback = MLflowLoggerCallback(f"sqlite:///{results}/mlflow.db", experiment_name="stock")
        tuner = tune.Tuner(
            tune.with_resources(trial, {"CPU": threads, "GPU": min(gpus, 1)}),
            param_space=space | {"data": data, "ious": grid["ious"], "threads": threads, "results": str(results)},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(results), callbacks=[callback], verbose=0),
        )
        ranked = sorted((each.metrics for each in tuner.fit()), key=lambda metrics: -metrics["ap"])
    aps = {Path(each["file"]).stem: each["ap"] for each in ranked}
    return {"best": ranked[0]["ap"], "ensemble": ensemble_ap(data, [each["file"] for each in ranked]), "each": aps}


if __name__ == "__main__":
    from peers import study  # so that workers import `trial` by name

    sys.stdout, out = sys.stderr, sys.stdout
    json.dump(study.main(sys.argv[1], json.loads(sys.argv[2])), out)
