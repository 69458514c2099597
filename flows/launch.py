"""What the command line calls: one flow now, or the schedules until interrupted."""

import logging
import os
from contextlib import ExitStack
from importlib import import_module

from mqrnn.config import Project
from mqrnn.errors import InputError
from mqrnn.extraction import load_dataset

from .servers import prefect_server, server

log = logging.getLogger(__name__)


def run_flow(project: Project, name: str, **parameters: object) -> None:
    # The command reports a failure itself, once. The server's copy of the log keeps the traceback.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    _share_our_log()
    with prefect_server(project, scheduling=False) as wait:
        flow = getattr(import_module(".pipeline", __package__), name)  # loads while the server starts
        wait()
        try:
            flow(str(project.file), **parameters)
        finally:
            flush_prefect()


def serve(project: Project) -> None:
    _share_our_log()
    with ExitStack() as stack:
        wait = stack.enter_context(prefect_server(project, scheduling=True))

        import prefect
        from prefect.schedules import Cron
        from prefect.settings import get_current_settings
        from prefect.types.entrypoint import EntrypointType

        from mqrnn.tracking import tracking_uri

        from . import pipeline

        deployments, zone = [], project.data.timezone or load_dataset(project).grid.timezone or "UTC"
        for name in ("train", "forecast", "monitor"):
            cron = getattr(project.schedule, name)
            try:
                schedules = [Cron(cron, timezone=zone)] if cron else []
            except ValueError:
                raise InputError(f"schedule.{name} = {cron!r} is not a cron line such as '0 6 * * *'") from None
            deployment = getattr(pipeline, name).to_deployment(
                project.name,
                schedules=schedules,
                parameters={"config": str(project.file)},
                concurrency_limit=1,
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            deployments.append(deployment)
            log.info("%-9s %s", f"{name}:", f"{cron} ({zone})" if cron else "no schedule; start it from the UI")

        store = tracking_uri(project)
        if not store.startswith(("http", "databricks")):
            command, env = ["mlflow", "server", "--workers", "1"], {"MLFLOW_BACKEND_STORE_URI": store}
            mlflow = stack.enter_context(server(command, 5000, "/health", project.state / "mlflow.log", env))
            mlflow.wait()
            log.info("MLflow:   %s", mlflow.url)
        wait()
        log.info("Prefect:  %s\nPress Ctrl-C to stop.", get_current_settings().ui_url)
        stack.callback(flush_prefect)
        prefect.serve(*deployments, limit=1, print_starting_message=False)


def _share_our_log() -> None:
    os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "mqrnn")
    os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")


def flush_prefect() -> None:
    """Send the queued logs and events while the server is still up."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all()
    EventsWorker.drain_all()
