"""The report, in a real browser."""

import shutil

import polars as pl
import pytest
from projects import ask, client
from samples import CONFIG, small_shop, write_project

HOSTILE = "<script>document.title = 'hacked'</script> $x^$"


def test_the_report_works_offline_and_keeps_a_series_name_as_text(pipeline, project):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    rows = small_shop().with_columns(
        pl.col("item").replace("item 0", HOSTILE), pl.col("units") * (1 + (pl.col("item") == "item 0"))
    )
    write_project(project.parent, rows, CONFIG)
    pipeline.run(project)
    run_id, mlflow_id = ask(project, "select run_id, mlflow_run_id from runs order by run_id desc").row(0)
    assert "report.html" in {file.path for file in client(project).list_artifacts(mlflow_id)}
    losses = dict(
        ask(
            project,
            "select model, sum(quantile_loss) from backtest_metrics "
            "semi join backtest_forecasts using (run_id) group by 1",
        ).rows()
    )

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page(offline=True), []
        for kind in ("request", "pageerror", "console"):
            page.on(kind, lambda event: events.append(event))
        page.goto((project.parent / "warehouse" / "reports" / f"{run_id}.html").as_uri())
        assert f"is {1 - losses['mqrnn'] / losses['seasonal_naive']:.0%} lower" in page.inner_text("h1")
        assert page.title().startswith("shop")
        assert HOSTILE in page.inner_text("#picker option >> nth=0")
        page.select_option("#picker", "4")
        assert [fan.get_attribute("id") for fan in page.locator("section:visible").all()] == ["fan-4"]
        assert len(events) == 1
