"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def show_progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback of (completed_count, total_count). If stderr is not a terminal, it is updated every 5 s."""
    with tqdm(desc=title, file=sys.stderr, mininterval=0.2 if sys.stderr.isatty() else 5) as bar:

        def update_progress(completed_count: int, total_count: int) -> None:
            bar.total = total_count
            bar.update(completed_count - bar.n)

        yield update_progress
