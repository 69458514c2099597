"""Train on a synthetic panel on each device, and print the time and the loss beside that of the true quantiles.

It needs only torch and NumPy, so it runs from a checkout on a bare GPU host: PYTHONPATH=. python benchmarks/device.py
"""

import sys
import time

import torch

from mqrnn.encoders import ENCODERS
from mqrnn.inference import predict_ladders
from mqrnn.panel import Panel
from mqrnn.plan import Inputs, choose_plan
from mqrnn.quantiles import LEVELS, pinball
from mqrnn.training import Effort, train_ensemble

SERIES, LENGTH, HORIZON, NOISE = 500, 400, 28, 0.2


def synthetic_panel() -> tuple[Panel, Inputs, torch.Tensor]:
    """Log-normal daily sales with a weekly cycle and promotions, and their true medians [S, T]."""
    torch.manual_seed(0)
    day, promo = torch.arange(LENGTH), torch.rand(SERIES, LENGTH) < 0.1
    median = (3 + torch.randn(SERIES, 1) + 0.3 * (2 * torch.pi * day / 7).sin() + 0.5 * promo).double().exp()
    target, rows = median * (NOISE * torch.randn(SERIES, LENGTH)).exp(), SERIES * LENGTH
    panel = Panel(
        target=target.flatten(),
        level=(target.cumsum(1) / (day + 1)).flatten(),
        known=promo.view(-1, 1).float().repeat(1, 2),
        known_codes=promo.view(-1, 1).int() + 1,
        past=torch.zeros(rows, 0),
        past_codes=torch.zeros(rows, 0, dtype=torch.int32),
        static=torch.zeros(SERIES, 0),
        static_codes=torch.randint(1, 4, (SERIES, 1), dtype=torch.int32),
        offset=torch.arange(SERIES) * LENGTH,
        first=torch.zeros(SERIES, dtype=torch.long),
        length=torch.full((SERIES,), LENGTH),
        calendar=torch.eye(7)[day % 7],
    )
    return panel, Inputs(7, 0, 1, [3], 0, [], 0, [4], events=True), median


def main(steps: int) -> None:
    panel, inputs, median = synthetic_panel()
    origin, actual = LENGTH - HORIZON - 1, panel.target.view(SERIES, -1)[:, -HORIZON:]
    truth = median[:, -HORIZON:, None] * (NOISE * torch.special.ndtri(torch.tensor(LEVELS))).exp()
    for device in ["cuda"] * torch.cuda.is_available() + ["cpu"]:
        resident = panel.to(torch.device(device))
        for encoder in ENCODERS:
            plan = choose_plan(panel, inputs, 86_400, HORIZON, 0, encoder)
            start = time.monotonic()
            trained = train_ensemble(resident.until(origin), plan, Effort(steps=steps, members=4))
            seconds = time.monotonic() - start
            cells = torch.arange(SERIES), torch.full((SERIES,), origin)
            ladders = torch.cat(list(predict_ladders(trained.network, resident, trained.prior, *cells)))
            ratio = pinball(ladders, actual).sum() / pinball(truth, actual).sum()
            print(f"{device} {encoder}: {seconds:.1f} s, loss {ratio:.3f} times that of the true quantiles", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300)
