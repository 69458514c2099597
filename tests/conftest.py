import logging
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # the tensors are tiny, and servers share the cores

import pytest
from filelock import FileLock
from mqrnn.flows import servers
from projects import command
from samples import CONFIG, QUICK, SHOP, small_shop, write_project

import mqrnn
from mqrnn.encoders import ENCODERS
from mqrnn.privacy import stop_telemetry
from mqrnn.relocation import follow_move
from mqrnn.validation import read_project

stop_telemetry()
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_HOME"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def shop():
    return small_shop()


@pytest.fixture(scope="session", params=list(ENCODERS))
def each_model(request, shop):
    return mqrnn.fit(shop, **SHOP, **QUICK, encoder=request.param)


@pytest.fixture(scope="session")
def model(shop):
    return mqrnn.fit(shop, **SHOP, steps=150, members=2, width=32)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A project after its first `mqrnn run`, with no server configured. The test processes share it."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "my shop"
    with FileLock(folder.with_name("trained.lock")):
        if not folder.exists():
            asks = "horizon = 5\ntotals = [2, 5]\nrollups = ['brand', []]"
            scenario = '[scenarios]\ncheaper = "update future set price = 0.9 * price"'
            config = write_project(folder, config=CONFIG.replace("horizon = 5", asks) + scenario)
            unconfigured = {
                name: value for name, value in os.environ.items() if name not in ("PREFECT_API_URL", "PREFECT_HOME")
            }
            result = command("run", config, cwd=root, env=unconfigured)
            assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    return folder / "forecast.toml"


@pytest.fixture
def project(trained, tmp_path):
    """A copy of `trained`, for a test to change."""
    shutil.copytree(trained.parent, tmp_path / "shop", ignore=shutil.ignore_patterns(".mqrnn"))
    config = write_project(tmp_path / "shop")
    follow_move(read_project(config))
    return config


@pytest.fixture(scope="session")
def pipeline(tmp_path_factory):
    """The flows, on a server that stays up."""
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    servers.PREFECT_PORT = 0  # each test process has a server of its own
    with servers.prefect_server(
        read_project(write_project(tmp_path_factory.mktemp("server"))), scheduling=True
    ) as wait:
        from mqrnn.flows import pipeline
        from mqrnn.flows.launch import flush_prefect

        wait()
        yield pipeline
        flush_prefect()


@pytest.fixture(autouse=True)
def log_to_pytest():
    """The command line sends the log to the standard error of its moment, which a later test has closed."""
    log = logging.getLogger("mqrnn")
    log.handlers, log.propagate = [], True


def shared(name):
    folder = Path(__file__).parents[2] / "shared" / name
    if not folder.is_dir():
        pytest.skip(f"there is no ../shared/{name}")
    return folder


@pytest.fixture(scope="session")
def suite():
    return shared("benchmarks")


@pytest.fixture(scope="session")
def user_files():
    return shared("user-files")


class Postgres:
    """A server of our own on loopback, which asks for the password in `url`."""

    def __init__(self, programs, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.programs, self.folder = programs, folder
        self.url = f"postgresql://planner:hunter2@127.0.0.1:{self.port}/postgres"
        self.user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        (folder / "password").write_text("hunter2")
        if self.user:
            shutil.chown(folder, self.user)
        self.call("initdb", "-N", "-U", "planner", "-A", "scram-sha-256", "-E", "UTF8", "--pwfile", folder / "password")

    def call(self, program, *arguments):
        command = [self.programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self.call("pg_ctl", "-w", "-l", self.folder / "log", "-o", f"-h 127.0.0.1 -p {self.port} -k ''", "start")

    def stop(self):
        self.call("pg_ctl", "-w", "-m", "immediate", "stop")

    def ask(self, sql):
        from adbc_driver_postgresql import dbapi

        with dbapi.connect(self.url, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall() if sql.startswith("select") else None


@pytest.fixture(scope="session")
def postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), *filter(None, [shutil.which("pg_ctl")])]
    if not found:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(found[0]).parent, Path(folder))
        server.start()
        yield server
        server.stop()
