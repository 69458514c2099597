"""Kill runs at random moments under a constant reader, and count torn reads and lost runs.

    python benchmarks/soak.py [KILLS]

A read is torn if it fails, or is not one whole run.
A run is lost if it was ever seen or listed, and is not whole at the end.
"""

import os
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import duckdb

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import faults
from mqrnn.flows.servers import prefect_server
from samples import CONFIG, write_project

from mqrnn.validation import read_project

READ = "select count(*), count(distinct run_id), any_value(run_id) from latest_forecasts"


def main(kills: int, folder: Path) -> None:
    os.environ |= {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL", "MLFLOW_LOGGING_LEVEL": "ERROR"}
    config = write_project(folder, config=CONFIG.replace("steps = 60", "steps = 40"))
    stop, seen, reads, torn, dice = threading.Event(), set(), [0], [], random.Random(0)

    def read() -> None:
        while not stop.wait(0.1):
            try:
                ((rows, runs, run_id),) = warehouse.cursor().sql(READ).fetchall()
                seen.add(run_id)
                torn.extend([f"{rows} rows of {runs} runs"] * ((rows, runs) != (60, 1)))
            except Exception as error:
                torn.append(str(error))
            reads[0] += 1

    def finish(command: str) -> float:
        start, before = time.monotonic(), count()
        if faults.run(command, config) != 0 or count() == before:
            raise SystemExit(f"a {command} that was left alone did not publish")
        return time.monotonic() - start

    def count() -> int:
        return len(list(folder.glob("warehouse/runs/2*")))

    with prefect_server(read_project(config), scheduling=False) as wait:
        wait()
        finish("run")
        seconds = {command: finish(command) for command in ("run", "forecast")}
        warehouse = duckdb.connect(folder / "warehouse" / "warehouse.duckdb")
        (reader := threading.Thread(target=read)).start()
        killed = 0
        try:
            while killed < kills:
                command = "run" if dice.random() < 0.15 else "forecast"
                process = faults.start(command, config)
                process.join(dice.uniform(0, seconds[command]))
                process.kill()
                process.join()
                if process.exitcode > 0:
                    raise SystemExit(f"a {command} failed after {killed} kills")
                killed += process.exitcode < 0
            finish("run")
        finally:
            stop.set()
            reader.join()
    kept = {
        run_id
        for (run_id,) in warehouse.sql("select run_id from stored.forecasts group by 1 having count(*) = 60").fetchall()
    }
    listed = {run_id for (run_id,) in warehouse.sql("select run_id from runs where kind = 'forecast'").fetchall()}
    lost = (seen | listed) - (kept & listed)
    print(
        f"{killed} kills, {len(listed)} forecasts, {reads[0]:,} reads: {len(torn)} torn, {len(lost)} runs lost",
        *torn[:3],
        sep="\n",
    )
    sys.exit(bool(torn or lost or not seen))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 200, Path(scratch))
