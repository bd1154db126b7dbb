import pytest
from browser import new_page
from simulated import run_in_process, write_data, write_study

from ablate.report.page import write_report


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """Runs a study and writes its report into `plan.folder`. Finished studies of the same data share a store."""
    folder = tmp_path_factory.mktemp("reports")
    sources = [{"path": str(write_data(folder / "data")), "camera": "images/([^/]+)/"}]

    def run(name, data=None, trainings=None, **keys):
        study = write_study(folder, data or sources, name=name, **{"ensemble": False} | keys)
        shared = data is None and trainings is None
        plan, outcomes, summary = run_in_process(study, folder / ("results" if shared else name), trainings)
        write_report(plan, outcomes, summary, plan.folder)
        return plan, outcomes, summary

    return run


@pytest.fixture(scope="session")
def ladder(report):
    factors = {
        "backbone": {"small": {"model.backbone": 0.0}, "large": {"model.backbone": 0.35, "model.delay_ms": 20}},
        "model.unused": [0, 1],
        "anchors": {"stock": {"model.anchors": 0.0}, "odd": {"model.anchors": -0.4}},
        "optimizer": {
            "sgd": {"train.lr": 0.01},
            "adam": {"train.lr": 0.011, "train.diverges": [1], "train.collapses": [2]},
        },
    }
    return report("ladder", design="ladder", seeds=3, factors=factors)


@pytest.fixture(scope="module")
def visit():
    """Opens a folder's report, and checks what must hold for every one."""
    with new_page() as page:
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))  # bad SVG, and refused loads

        def open_report(folder):
            requests.clear()
            page.goto(address := (folder / "report.html").as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [address]
            assert complaints == []
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            return page

        yield open_report
