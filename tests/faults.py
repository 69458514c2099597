"""Runs a command in a process that meets a fault. The processes are forked from one that has loaded the libraries."""

import multiprocessing
import os
import pkgutil
import resource
import signal
import sys

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["mqrnn.flows.pipeline", "mqrnn.commands"])


def _command(arguments, place, calls, fault):
    from mqrnn.cli import main

    if place:
        owner, _, name = place.rpartition(".")
        owner = pkgutil.resolve_name(owner)
        original, seen = getattr(owner, name), []

        def faulty(*positional, **keywords):
            seen.append(1)
            if len(seen) == calls:
                fault()
            return original(*positional, **keywords)

        setattr(owner, name, faulty)
    sys.exit(main(list(map(str, arguments))))


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """From here on, a write past a file's first kilobyte fails."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))


def start(*arguments, place=None, calls=1, fault=kill):
    """`fault` strikes as the function at `place` is called for the `calls`th time."""
    process = CONTEXT.Process(target=_command, args=(arguments, place, calls, fault))
    process.start()
    return process


def run(*arguments, **keywords):
    process = start(*arguments, **keywords)
    process.join()
    return process.exitcode
