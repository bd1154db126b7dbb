"""MLflow's real interface, in a real browser. Screenshots are left in the test's folder."""

import re
import socket

import pytest
from browser import new_page

from ablate.errors import InputError
from ablate.records.server import HOST, landing_page, serve
from ablate.report.page import write_report


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@pytest.mark.slow
def test_a_study_can_be_compared_with_no_setting_up(simulate, record, mlflow_uri, tmp_path):
    plan, outcomes, summary = simulate("compare me")
    port = free_port()
    with new_page(1920, 1080) as page:
        record(plan, outcomes, summary, write_report(plan, outcomes, summary, plan.folder))
        with serve(mlflow_uri, port):
            page.context.set_default_timeout(60_000)
            requests = []
            page.context.on("request", lambda request: requests.append(request.url))
            landing = landing_page(port)
            page.goto(landing)
            check_table(page, tmp_path)
            table = page.url
            check_charts(page, tmp_path)
            page.goto(table)
            check_comparison(page, tmp_path)
            page.goto(landing)
            check_report(page, tmp_path)
    assert [url for url in requests if not url.startswith((f"http://{HOST}:{port}/", "data:", "blob:"))] == []


def check_table(page, folder):
    def cells(column):
        return page.locator(f'.ag-row .ag-cell[col-id="{column}"]')

    cells("tags.`status`").get_by_text("diverged").first.wait_for()
    page.screenshot(path=folder / "table.png")
    assert page.locator('.ag-row[row-index="0"] a').first.inner_text().startswith("neck=hrfpn unused=")
    assert sorted(cells("params.`factor.neck`").all_inner_texts()) == ["fpn"] * 4 + ["hrfpn"] * 4 + ["wild"] * 4
    assert set(cells("tags.`status`").all_inner_texts()) == {"ok", "diverged", "collapsed"}


def check_charts(page, folder):
    page.goto(f"{page.url}&compareRunsMode=CHART")
    axes = page.locator(".parcoords .dimension")
    axes.nth(2).wait_for()
    page.get_by_text("latency_ms vs. ap").wait_for()
    page.screenshot(path=folder / "charts.png")
    assert axes.count() == 3  # two factors, and the metric
    assert "hrfpn" in axes.first.text_content()


def check_comparison(page, folder):
    page.locator(".ag-header-select-all input:visible").first.click()
    page.get_by_role("button", name="Compare", exact=True).click()
    page.get_by_text(re.compile("Comparing 12 Runs")).wait_for()
    titles = page.locator(".axis-title")
    titles.first.wait_for()
    page.screenshot(path=folder / "compare.png")
    first, second, *_, last = titles.all_text_contents()
    assert (first, second, last) == ("factor.model.unused", "factor.neck", "curve_ap")


def check_report(page, folder):
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Report", exact=True).click()
    page = opened.value
    report = page.frame_locator(".mlflow-artifact-html-view iframe")
    assert report.locator("#ship h2").inner_text().startswith("Ship recipe")
    page.screenshot(path=folder / "report.png")


@pytest.mark.slow
def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(InputError, match=r"(?s)did not start.*nonsense"):
        serve(f"nonsense://{tmp_path}", free_port()).__enter__()


def test_a_port_in_use_is_refused(mlflow_uri):
    with socket.create_server((HOST, 0)) as taken, pytest.raises(InputError, match="--port"):
        serve(mlflow_uri, taken.getsockname()[1]).__enter__()
