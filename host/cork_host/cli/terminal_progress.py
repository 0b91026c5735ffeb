"""A workflow's progress on stderr: warnings always, and a bar on a terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from cork_host.cli.output import ProgressCallback, open_progress_bar
from cork_host.util.progress import Progress
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.util.terminal import print_error

logger = logging.getLogger(__name__)


class _TerminalProgress(Progress):
    def __init__(self, update_bar: ProgressCallback) -> None:
        self._update_bar = update_bar

    def advance(self, stage: Message, done: int = 0, total: int | None = None) -> None:
        if not done:
            logger.debug("stage: %s (total: %s)", stage, total)
        self._update_bar(str(stage), done, total)

    def warn(self, warning: Message | InputRejectedError) -> None:
        print_error(warning)


@contextmanager
def open_terminal_progress() -> Iterator[Progress]:
    with open_progress_bar() as update_bar:
        yield _TerminalProgress(update_bar)
