"""A stretch of training: its steps, its deadline, and the checkpoint from which it resumes."""

import copy
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import monotonic

import torch
from torch import Tensor

from mqrnn import ranks
from mqrnn.errors import ForecastError, InputError
from mqrnn.forks import Forks
from mqrnn.network import Network
from mqrnn.optimizer import WARMUP_STEPS, Optimizer
from mqrnn.storage import read_model, write_model

LOG_EVERY = 25
CHECKPOINT_SECONDS = 15
EAGER_STEPS = 3  # before a GPU's step is captured
COOLING = 0.7  # of a last stage, over which the learning rate falls to zero

log = logging.getLogger(__name__)


@dataclass
class Notes:
    steps: int = 0
    seconds: float = 0.0
    done: bool = False
    losses: list[tuple[int, float]] = field(default_factory=list)
    checks: list[tuple[int, float]] = field(default_factory=list)  # held-out losses


class Stage:
    def __init__(self, network: Network, forks: Forks, checkpoint: Path | None, report: Callable[[int, int], None]):
        self.optimizer, self.forks, self.checkpoint, self.report = Optimizer(network), forks, checkpoint, report
        self.best, self.notes = copy.deepcopy(self.optimizer.average), Notes()
        self._graph: tuple[torch.cuda.CUDAGraph, Tensor] | None = None
        self._replays, self._eager_steps = forks.device.type == "cuda" and ranks.count() == 1, 0
        if checkpoint:
            with suppress(InputError):  # there is none, or it was cut short
                self._restore(checkpoint)

    def train(self, steps: int | None, seconds: float | None, cooling: bool = False) -> Iterator[int]:
        """Yield after each step, until `steps` are taken, `seconds` are up or the caller sets `notes.done`."""
        notes, losses, limit = self.notes, [], steps or math.inf
        started, saved = monotonic() - notes.seconds, notes.seconds
        expected = limit
        while not notes.done:
            pace = min(1.0, (1 - notes.steps / expected) / COOLING) if cooling else 1.0
            self.optimizer.advance(pace, max(1, int(min(WARMUP_STEPS, limit / 5))))
            losses.append(self._step())
            notes.steps, notes.seconds = self.optimizer.steps, monotonic() - started
            if seconds is not None:
                expected = ranks.agree(min(limit, max(int(notes.steps * seconds / notes.seconds), notes.steps)))
            notes.done = notes.steps >= expected
            self.report(notes.steps, int(expected))
            if notes.done or notes.steps % LOG_EVERY == 0:  # reading a loss makes the GPU wait
                mean, losses = float(torch.stack(losses).mean()), []
                if not math.isfinite(mean):
                    raise ForecastError(f"the training loss is {mean} at step {notes.steps}; nothing was published")
                notes.losses.append((notes.steps, mean))
            yield notes.steps
            due = notes.seconds - saved >= CHECKPOINT_SECONDS
            if self.checkpoint and (due or notes.done) and notes.seconds >= CHECKPOINT_SECONDS:
                tensors = {str(number): tensor for number, tensor in enumerate(self._state())}
                write_model(self.checkpoint, asdict(notes), tensors | {"random": torch.get_rng_state()})
                saved = notes.seconds

    def _step(self) -> Tensor:
        if not self._replays:
            return self._compute()
        # A step is a thousand small kernels, which a GPU runs faster than Python can launch them.
        if self._eager_steps < EAGER_STEPS:
            self._eager_steps += 1
            side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                loss = self._compute()
            torch.cuda.current_stream().wait_stream(side)
            return loss
        if self._graph is None:
            graph = torch.cuda.CUDAGraph()
            self.optimizer.network.zero_grad()
            try:
                with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                    self._graph = graph, self._compute()
            except RuntimeError as error:  # which operations can be captured depends on the versions of torch and cuDNN
                log.warning("This GPU cannot replay a training step, so training is slower: %s", error)
                self._replays = False
                return self._compute()
        self._graph[0].replay()
        return self._graph[1].clone()

    def _compute(self) -> Tensor:
        device = self.forks.device.type
        half = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.enable_grad():
            with torch.autocast(device, torch.bfloat16, enabled=half, cache_enabled=False):
                losses = self.forks.loss(self.optimizer.network)
            self.optimizer.update(losses.sum())
        return losses.detach().mean()

    def _state(self) -> list[Tensor]:
        return [*self.optimizer.state(), *self.best.parameters()]

    def _restore(self, checkpoint: Path) -> None:
        notes, tensors = read_model(checkpoint)
        random, state = tensors.pop("random"), self._state()
        if [tensors[name].shape for name in sorted(tensors, key=int)] != [tensor.shape for tensor in state]:
            return
        with torch.no_grad():
            for number, tensor in enumerate(state):
                tensor.copy_(tensors[str(number)])
        torch.set_rng_state(random)
        self.notes = Notes(**{name: value for name, value in notes.items() if name != "format"})
        self.optimizer.steps = self.notes.steps
        log.info("Training resumes from its checkpoint at step %d", self.notes.steps)
