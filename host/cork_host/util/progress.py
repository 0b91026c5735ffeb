"""The interface through which a long job reports its progress and warnings."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message

Item = TypeVar("Item")


class Progress:
    """Discards all reports. The commands and the workbench override `advance` and `warn`.

    Both are called on the job's own thread. Either may raise, which cancels the job.
    """

    def advance(self, stage: Message, done: int = 0, total: int | None = None) -> None:
        """`done` of the `total` steps of `stage` are finished. None means an unknown number."""

    def warn(self, warning: Message | InputRejectedError) -> None:
        """Report a problem that does not stop the job."""

    def warn_all(self, warnings: Iterable[Message | InputRejectedError]) -> None:
        for warning in warnings:
            self.warn(warning)

    def track(self, items: Iterable[Item], stage: Message, total: int | None) -> Iterator[Item]:
        """Yield `items`, and report each as one of the `total` steps of `stage`."""
        self.advance(stage, 0, total)
        for done, item in enumerate(items, 1):
            yield item
            self.advance(stage, done, total)


NO_PROGRESS = Progress()
