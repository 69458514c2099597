"""After any fault, readers see the old result or the new one, and the next run succeeds unaided."""

import signal
import subprocess
import sys

import faults
from projects import aliases, ask
from samples import CONFIG, small_shop, write_project

STATE = "select count(*), count(distinct run_id), max(model_version), (select count(*) from runs) from latest_forecasts"
STAGES = [  # where the process dies, and whether its results are out by then
    ("mqrnn.dataset.fill", 1, False),
    ("mqrnn.optimizer.Optimizer.advance", 30, False),
    ("mlflow.MlflowClient.create_model_version", 1, False),
    ("mqrnn.promotion.against_twin", 1, False),
    ("mqrnn.warehouse.write_atomically", 3, False),
    ("mlflow.MlflowClient.set_registered_model_alias", 1, False),
    ("mqrnn.flows.steps.write_report", 1, True),
]


def test_a_kill_at_any_stage_leaves_the_old_result_or_the_new_one(pipeline, project):
    for place, calls, published in STAGES:
        _, _, version, runs = ask(project, STATE).row(0)
        assert faults.run("run", project, place=place, calls=calls) == -signal.SIGKILL, place
        version = aliases(project)["champion"] if published else version
        assert ask(project, STATE).row(0) == (60, 1, version, runs + 2 * published), place
    assert faults.run("run", project) == 0
    assert ask(project, STATE).row(0) == (60, 1, aliases(project)["champion"], 6)
    assert not list(project.parent.glob("warehouse/*/.*.tmp"))


def test_a_full_disk_fails_the_run_and_spoils_nothing(pipeline, project):
    assert (
        faults.run("forecast", project, place="mqrnn.warehouse.write_atomically", calls=2, fault=faults.fill_disk) == 1
    )
    assert ask(project, STATE).row(0) == (60, 1, 1, 2)
    assert faults.run("forecast", project) == 0
    assert ask(project, STATE).row(0) == (60, 1, 1, 3)


def test_an_analyst_who_holds_the_warehouse_throughout_sees_the_new_run_and_keeps_her_table(pipeline, project):
    script = (
        "import duckdb, sys; db = duckdb.connect(sys.argv[1]); db.execute('create table mine as select 7'); "
        "print(flush=True); input(); print(db.sql('select count(p25) from latest_forecasts').fetchall())"
    )
    command = [sys.executable, "-c", script, project.parent / "warehouse" / "warehouse.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as analyst:
        analyst.stdout.readline()
        write_project(
            project.parent, small_shop(), CONFIG.replace("horizon = 5", "horizon = 5\nquantiles = [0.25, 0.5]")
        )
        assert faults.run("forecast", project) == 0
        assert analyst.communicate("\n")[0].strip() == "[(60,)]"
    assert faults.run("report", project) == 0
    assert ask(project, "from mine").item() == 7
