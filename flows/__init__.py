"""Prefect flows, and the servers that they run on."""

from mqrnn.privacy import stop_telemetry

stop_telemetry()
