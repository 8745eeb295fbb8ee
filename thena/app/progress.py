"""The progress bar of a batch."""

from collections import Counter
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from typing import Any

from thena.errors import missing_extra
from thena.usage import Usage
from thena.values.results import RunResult


@contextmanager
def progress_bar(
    is_shown: bool, jobs: object, spent: Callable[[], Usage]
) -> Iterator[Callable[[RunResult[Any] | Exception], None]]:
    """Gives a function to tell of each outcome. The time left needs `jobs` to have a length."""
    if not is_shown:
        yield lambda outcome: None
        return
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise missing_extra("progress=True", "notebook") from error
    before, counts = spent(), Counter(done=0, failed=0)

    def note(outcome: RunResult[Any] | Exception) -> None:
        status = outcome.status if isinstance(outcome, RunResult) else "failed"
        counts[status if status in ("done", "paused") else "failed"] += 1
        usage = spent() - before
        cost = f"{'≥ ' if usage.unpriced_calls else ''}${usage.cost_usd:.4f}"
        ends = ", ".join(f"{count} {end}" for end, count in counts.items())
        bar.set_postfix_str(f"{ends}, cost {cost}", refresh=False)
        bar.update()

    with tqdm(total=len(jobs) if isinstance(jobs, Sized) else None, unit="run") as bar:
        yield note
