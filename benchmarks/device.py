"""Checks and times training on a GPU, beside the CPU. It needs only torch, NumPy and safetensors:

PYTHONPATH=. python benchmarks/device.py [STEPS]
"""

import sys
import time
from dataclasses import replace

import torch

from mqrnn.encoders import ENCODERS
from mqrnn.forks import Forks
from mqrnn.inference import predict_ladders
from mqrnn.network import Network
from mqrnn.panel import Panel
from mqrnn.plan import Inputs, choose_plan
from mqrnn.prior import Prior
from mqrnn.quantiles import LEVELS, pinball
from mqrnn.stages import Stage
from mqrnn.training import Effort, train_ensemble

NOISE, DAY = 0.2, 86_400
INPUTS = Inputs(7, 0, 1, [3], 0, [], 0, [4], events=True)


def synthetic_panel(series: int, length: int) -> tuple[Panel, torch.Tensor]:
    """Log-normal sales with a cycle of seven and promotions, and their true medians [S, T]."""
    torch.manual_seed(0)
    step, promo = torch.arange(length), torch.rand(series, length) < 0.1
    median = (3 + torch.randn(series, 1) + 0.3 * (2 * torch.pi * step / 7).sin() + 0.5 * promo).double().exp()
    target = (median * (NOISE * torch.randn(series, length)).exp()).flatten()
    panel = Panel(
        target=target,
        level=target.float(),
        known=promo.view(-1, 1).float().repeat(1, 2),
        known_codes=promo.view(-1, 1).int() + 1,
        past=torch.zeros(len(target), 0),
        past_codes=torch.zeros(len(target), 0, dtype=torch.int32),
        static=torch.zeros(series, 0),
        static_codes=torch.randint(1, 4, (series, 1), dtype=torch.int32),
        first=torch.zeros(series, dtype=torch.long),
        length=torch.full((series,), length),
        calendar=torch.eye(7)[step % 7],
    )
    return panel, median


def accuracy(device: str, encoder: str, steps: int) -> float:
    """The loss as a ratio to that of the true quantiles."""
    (panel, median), horizon = synthetic_panel(500, 400), 28
    origin, actual = 399 - horizon, panel.target.view(500, -1)[:, -horizon:]
    truth = median[:, -horizon:, None] * (NOISE * torch.special.ndtri(torch.tensor(LEVELS))).exp()
    panel, plan = panel.to(torch.device(device)), choose_plan(panel, INPUTS, DAY, horizon, 0, encoder)
    trained = train_ensemble(panel.until(origin), plan, Effort(steps=steps, members=2))
    ladders = predict_ladders(trained.network, panel, trained.prior, torch.arange(500), torch.full((500,), origin))
    return float(pinball(torch.cat(list(ladders)), actual).sum() / pinball(truth, actual).sum())


class PlainStage(Stage):
    """Eager, in float32."""

    def _step(self) -> torch.Tensor:
        losses = self.forks.loss(self.optimizer.network)
        self.optimizer.update(losses.sum())
        return losses.detach().mean()


def seconds(kind: type[Stage], forks: Forks, members: int, steps: int) -> float:
    """For `steps`, after a few that warm up. The last step reads its loss, and so waits for the device."""
    stage = kind(Network(forks.plan, members).to(forks.device), forks, None, lambda *_: None)
    for step in stage.train(steps + 5, None):
        if step == 5:
            float(stage.optimizer.rate)
            start = time.monotonic()
    return time.monotonic() - start


def main(steps: int) -> None:
    gpu = torch.cuda.is_available()
    print(torch.cuda.get_device_name() if gpu else "There is no GPU, so this shows only that the script runs.")
    for encoder in ENCODERS:
        ratios = {device: accuracy(device, encoder, steps) for device in ["cpu"] + ["cuda"] * gpu}
        print(
            f"{encoder}: loss over the truth's,",
            *(f"{ratio:.3f} on {name}" for name, ratio in ratios.items()),
            flush=True,
        )
        if gpu and ratios["cuda"] > 1.03 * ratios["cpu"]:
            raise SystemExit("the GPU is less accurate than the CPU")

    series, weeks = 60_000 if gpu else 60, 260  # the paper's size
    panel = synthetic_panel(series, weeks)[0].to(torch.device("cuda" if gpu else "cpu"))
    plan, prior = choose_plan(panel, INPUTS, 7 * DAY, 52, 0, "wavenet"), Prior.learn(panel, INPUTS.static_codes)
    plain, ours = (seconds(kind, Forks(panel, plan, prior), 4, steps) for kind in (PlainStage, Stage))
    print(f"A step: {1000 * ours / steps:.1f} ms, {plain / ours:.1f} times as fast as eager float32")
    every = Forks(panel, replace(plan, stride=1), prior)
    every.forks, every.horizons, every.windows = weeks - 1, 52, 200 if gpu else 4
    one_pass = seconds(Stage, every, 1, series // every.windows)
    print(f"One pass of one member over {series:,} series, at every fork: {one_pass:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300)
