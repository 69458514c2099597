"""Starts and stops the embedded servers, on 127.0.0.1. Prefect reads its settings on import, so this comes first."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from mqrnn.config import Project
from mqrnn.errors import InputError

HOST, PREFECT_PORT = "127.0.0.1", 4200
START_SECONDS, STOP_SECONDS = 180, 10


@dataclass(frozen=True)
class Server:
    url: str
    health: str
    process: subprocess.Popen[bytes]
    log: Path

    def wait(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), opener.open(self.url + self.health, timeout=5):
                return
            time.sleep(0.1)
        raise InputError(f"the server for {self.url} did not start; see {self.log}")


@contextmanager
def server(command: list[str], port: int, health: str, log: Path, env: dict[str, str]) -> Iterator[Server]:
    """Run the module and arguments in `command`, on `port` if that is free and else on any."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    url = f"http://{HOST}:{port}"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.tether", *command, "--host", HOST, "--port", str(port)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=log.parent,
            env=os.environ | {name: value.replace("{url}", url) for name, value in env.items()},
            start_new_session=True,
        )
    with process:
        try:
            yield Server(url, health, process, log)
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(STOP_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def prefect_server(project: Project, scheduling: bool) -> Iterator[Callable[[], None]]:
    """Point Prefect at the configured server, else at one of our own. Yields the call that waits for it to be up."""
    if _is_configured():
        yield _check_configured
        return
    # A proxy that is set for the internet must not carry our own traffic.
    os.environ["no_proxy"] = f"{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))},{HOST}".lstrip(",")
    home = Path(os.environ.setdefault("PREFECT_HOME", str(project.state / "prefect")))
    home.mkdir(parents=True, exist_ok=True)
    address, serving = project.state / "server", FileLock(project.state / "server.lock")
    command = ["prefect", "server", "start", *([] if scheduling else ["--no-ui", "--no-services"])]
    env = {"PREFECT_API_URL": "{url}/api", "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui")}
    log = project.state / ("prefect.log" if scheduling else "prefect-run.log")
    with ExitStack() as stack:
        stack.callback(os.environ.pop, "PREFECT_API_URL", None)
        if not scheduling and _is_held(serving):  # by `mqrnn serve`, whose server is up
            os.environ["PREFECT_API_URL"] = address.read_text()
            yield _check_configured
            return
        starting = FileLock(home / "start.lock")  # two first starts would race to migrate the database
        starting.acquire()
        stack.callback(starting.release)
        own = stack.enter_context(server(command, PREFECT_PORT if scheduling else 0, "/api/health", log, env))
        os.environ["PREFECT_API_URL"] = f"{own.url}/api"

        def wait() -> None:
            own.wait()
            starting.release()
            if scheduling and not _is_held(serving):
                address.write_text(f"{own.url}/api")
                stack.enter_context(serving)

        yield wait


def _is_held(lock: BaseFileLock) -> bool:
    try:
        with lock.acquire(timeout=0.1):
            return False
    except Timeout:
        return True


def _is_configured() -> bool:
    """Whether Prefect's own settings name a server. Asking it takes a process, as its answer is final for this one."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    places = [os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml"), ".env", "prefect.toml", "pyproject.toml"]
    if not any(
        Path(place).is_file() and b"prefect" in (str(place).encode() + Path(place).read_bytes()).lower()
        for place in places
    ):
        return False
    ask = "from prefect.settings import get_current_settings as get; print(get().api.url or '')"
    return bool(subprocess.run([sys.executable, "-P", "-c", ask], capture_output=True, check=False).stdout.strip())


def _check_configured() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            where = client.api_url.copy_with(userinfo=b"")
            raise InputError(f"no Prefect server answers at {where}; start it, or unset PREFECT_API_URL to use our own")
