"""A saved view of a study's runs, so that MLflow's table and charts need no setting up.

MLflow keeps saved views in experiment tags, in its web client's own format. The browser tests hold us to it.
"""

import json
import time
from typing import Any
from urllib.parse import quote

from ..metrics.catalog import metric_named
from ..study.factors import level_text
from ..study.plan import Plan
from .entries import STUDY, SUPERSEDED, TRIAL, factor_param, safe_name

VIEW_TAG = "mlflow.sharedViewState."
TRAINING_PAGES = "workflowType=machine_learning"  # or MLflow shows its menus for LLMs
VIEW_PREFIX = "ablate-"
MAX_FACTOR_COLUMNS = 40  # a view must fit in a tag of 20,000 characters
RUN_NAME = "attributes.`Run Name`"
MAX_NAME_LETTERS = 40  # that its column shows
MAX_LINES = 30  # with more runs, line charts start with the best 20


def view_key(study: str) -> str:
    return safe_name(VIEW_PREFIX + study)


def view_link(experiment_id: str, key: str) -> str:
    return f"#/experiments/{experiment_id}/runs?{TRAINING_PAGES}&viewStateShareKey={quote(key)}"


def report_link(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/report.html?{TRAINING_PAGES}"


def saved_view(plan: Plan) -> str:
    now = int(1000 * time.time())
    return json.dumps({"name": plan.study.name, "createdAt": now, "updatedAt": now, "state": json.dumps(_state(plan))})


def latest_view(experiments: list[dict[str, Any]]) -> str:
    """The link to the view saved last, among experiments as MLflow's REST API gives them. Empty if there is none."""
    views = [
        (json.loads(tag["value"])["updatedAt"], view_link(each["experiment_id"], tag["key"].removeprefix(VIEW_TAG)))
        for each in experiments
        for tag in each.get("tags", ())
        if tag["key"].startswith(VIEW_TAG + VIEW_PREFIX)
    ]
    return max(views, default=(0, ""))[1]


def _state(plan: Plan) -> dict[str, Any]:
    study, metric = plan.study, safe_name(plan.study.file.metric)
    factors = [factor.name for factor in study.factors[:MAX_FACTOR_COLUMNS]]
    named = {  # each column, and its heading
        f"{kind}.`{name}`": name
        for kind, names in (
            ("metrics", [metric]),
            ("params", [*map(factor_param, factors), "seed"]),
            ("tags", ["status"]),
            ("metrics", ["ap50", "latency_ms", "train_seconds"]),
            ("tags", ["dead_factors", "cause"]),
        )
        for name in names
    }
    longest_name = max((len(trial.label) for trial in plan.trials), default=MAX_NAME_LETTERS)
    letters = {RUN_NAME: min(longest_name, MAX_NAME_LETTERS) + 3} | {key: len(name) for key, name in named.items()}
    axes = [factor_param(name) for name in factors if _makes_an_axis(plan, name)] or ["seed"]
    latency, score = ({"key": name, "type": "METRIC"} for name in ("latency_ms", metric))
    charts = [
        {"type": "PARALLEL", "selectedParams": axes, "selectedMetrics": [metric], "showAllRuns": True},
        {"type": "SCATTER", "xaxis": latency, "yaxis": score, "runsCountToCompare": 100},
        *(
            {"type": "LINE", "metricKey": name, "xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0}
            for name in (f"curve_{metric}", "loss")
        ),
    ]
    current = [f"tags.`{STUDY}` = '{study.name}'", f"tags.`{TRIAL}` IS NOT NULL", f"tags.`{SUPERSEDED}` IS NULL"]
    return {
        "searchFilter": " AND ".join(current),
        "orderByKey": f"metrics.`{metric}`",
        "orderByAsc": not metric_named(study.file.metric).higher_is_better,
        "selectedColumns": list(named),
        "columnOrder": [RUN_NAME, *named, "runDateAndNestInfo", "duration"],
        "columnWidths": {key: max(30 + 8 * count, 90) for key, count in letters.items()} | {"tags.`cause`": 400},
        "runsHiddenMode": "SHOW_ALL" if len(plan.trials) <= MAX_LINES else "FIRST_20_RUNS",
        "isAccordionReordered": True,
        "compareRunSections": [{"uuid": "study", "name": "Study", "display": True, "isReordered": True, "columns": 1}],
        "compareRunCharts": [
            {"uuid": f"study-{index}", "metricSectionId": "study", "isGenerated": False, "deleted": False, **chart}
            for index, chart in enumerate(charts)
        ],
    }


def _makes_an_axis(plan: Plan, factor: str) -> bool:
    """Parallel coordinates leave out a run that lacks a value, and refuse an axis that mixes numbers with words."""
    if not all(factor in trial.levels for trial in plan.trials):
        return False
    return len({_is_number(level_text(trial.levels[factor])) for trial in plan.trials}) < 2


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
