"""Forecasts a dataset's shards as tasks on a Ray cluster."""

from collections.abc import Callable, Iterator
from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

from mqrnn.config import Project
from mqrnn.errors import InputError, ServiceError
from mqrnn.prediction import Job, Mapper, Output, in_turn, predict_shard

IN_FLIGHT = 256


def mapper(project: Project) -> Mapper:
    return partial(_on_ray, project.cluster.ray) if project.cluster.ray else in_turn


@task(cache_policy=NO_CACHE, persist_result=False)
def forecast_shard(work: Callable[[int], Output], number: int) -> Output:
    """The job comes inside a function, where Prefect does not search it for futures."""
    return work(number)


def _on_ray(address: str, job: Job) -> Iterator[Output]:
    """Ray runs a shard again if its worker dies. A shard writes only new scratch files, so that does no harm."""
    try:
        from prefect_ray import RayTaskRunner
    except ImportError:
        raise InputError("cluster.ray needs the extra: pip install 'mqrnn[ray]'") from None
    try:
        with RayTaskRunner(address, {"log_to_driver": False, "logging_level": "ERROR"}) as runner:
            futures = []
            for number in range(len(job.data.shards)):
                futures.append(runner.submit(forecast_shard, {"work": partial(predict_shard, job), "number": number}))
                if len(futures) == IN_FLIGHT:
                    yield futures.pop(0).result()
            while futures:
                yield futures.pop(0).result()
    except ConnectionError:
        raise ServiceError(f"no Ray cluster answers at {address}") from None
