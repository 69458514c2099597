import os
from pathlib import Path

import pytest
from samples import QUICK, SHOP, small_shop

import mqrnn
from mqrnn.privacy import stop_telemetry

stop_telemetry()
os.environ["OMP_NUM_THREADS"] = "1"  # the tensors are tiny, and servers share the cores
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_HOME"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def shop():
    return small_shop()


@pytest.fixture(scope="session", params=["wavenet", "lstm"])
def each_model(request, shop):
    return mqrnn.fit(shop, **SHOP, **QUICK, encoder=request.param)


@pytest.fixture(scope="session")
def model(shop):
    return mqrnn.fit(shop, **SHOP, steps=150, members=2, width=32)


@pytest.fixture(scope="session")
def suite():
    folder = Path(__file__).parents[2] / "shared" / "benchmarks"
    if not folder.is_dir():
        pytest.skip("the benchmark suite is not in ../shared/benchmarks")
    return folder
