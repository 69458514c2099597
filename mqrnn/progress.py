"""A progress bar with the time left, shown where standard error is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    with tqdm(unit="step", leave=False, disable=None) as bar:

        def report(stage: str, done: int, total: int) -> None:
            if done == 1:
                bar.set_description(stage, refresh=False)
                bar.reset(total)
            bar.total = total
            bar.update()

        yield report
