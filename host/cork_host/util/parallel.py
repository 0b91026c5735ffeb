"""A parallel `map` over files. Decoders and kernels release the GIL, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 6
QUEUED_PER_WORKER = 4
# The budget for decoded photos. With the decoder's own copy, the total stays under 1 GB.
MAX_IN_FLIGHT_BYTES = 500_000_000


def map_in_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    estimate_bytes: Callable[[Item], int] = lambda _: 0,
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, computed on a thread pool.

    The look-ahead is limited to `QUEUED_PER_WORKER` items per thread, and to `MAX_IN_FLIGHT_BYTES`
    as given by `estimate_bytes`.
    """
    worker_count = min(MAX_WORKERS, os.cpu_count() or 1)
    pool = ThreadPoolExecutor(worker_count)
    pending: deque[tuple[Future[Result], int]] = deque()

    def is_full(next_bytes: int) -> bool:
        in_flight_bytes = sum(item_bytes for future, item_bytes in pending if not future.done())
        is_over_budget = in_flight_bytes > 0 and in_flight_bytes + next_bytes > MAX_IN_FLIGHT_BYTES
        return is_over_budget or len(pending) > worker_count * QUEUED_PER_WORKER

    try:
        for item in items:
            item_bytes = estimate_bytes(item)
            while is_full(item_bytes):
                yield pending.popleft()[0].result()
            pending.append((pool.submit(function, item), item_bytes))
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
