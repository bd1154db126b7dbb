from command_line import ablate, mlflow_runs
from simulated import write_data, write_study


def test_a_search_on_ray_stops_early_confirms_its_winner_and_ships_it(tmp_path):
    factors = {"train.lr": {"low": 1e-4, "high": 1.0, "log": True}, "suppress.iou": [0.4, 0.6]}
    base = {"train.epochs": 9, "train.epoch_seconds": 0.05, "model.quality": 0.8}
    data = write_data(tmp_path / "data", train=2, val=12, test=6)
    write_study(tmp_path, data, design="search", factors=factors, base=base, search={"trials": 8, "confirm": 2})
    summary, _ = ablate("run", "study.yaml", "--json", cwd=tmp_path)

    found = summary["search"]
    assert summary["trainings"] == {"run": 8 + 2, "reused": 0}
    assert found["stopped_early"] >= 2 and found["epochs"] < 8 * 9
    assert found["confirmed"]["seeds"] == 2 and found["confirmed"]["low"] < found["confirmed"]["mean"]
    assert summary["trials"][summary["best"]["trial"]]["status"] == "ok"
    statuses = [run.info.status for run in mlflow_runs(tmp_path / "results")]
    assert len(statuses) == 8 * 2 + 2 + 1 and statuses.count("KILLED") == 2 * found["stopped_early"]
    assert ablate("plan", "study.yaml", "--json", cwd=tmp_path)[0]["trainings"] == {"run": 0, "reused": 10}
