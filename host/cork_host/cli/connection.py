"""The options and helpers of the verbs that connect to a rig."""

import functools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from cork_host.cli.output import print_status, track_progress
from cork_host.sync.client import RigClient, follow_piece
from cork_host.sync.discovery import connect
from cork_host.sync.transport import validate_response
from cork_shared.core.errors import RigError
from cork_shared.core.framing import BAUD_RATE
from cork_shared.protocol.status import PieceProgress
from cork_shared.util.terminal import print_error

RigOpener = Callable[[], RigClient]

logger = logging.getLogger(__name__)

product_option = click.option(
    "--product", metavar="NAME", help="The rig's product; by default the one that is picked."
)


def rig_options(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Add --port and --baud to `verb`, which calls `open_rig` after validating its input."""

    @click.option(
        "--port",
        envvar="CORK_PORT",
        show_envvar=True,
        help="The rig's serial port or pyserial URL; by default it is looked for on USB.",
    )
    @click.option(
        "--baud",
        envvar="CORK_BAUD",
        show_envvar=True,
        type=click.IntRange(9_600, 4_000_000),
        default=BAUD_RATE,
        help="Only if the rig's rig.toml changes it.",
    )
    @functools.wraps(verb)
    def with_rig(port: str | None, baud: int, **arguments: Any) -> Any:
        def open_rig() -> RigClient:
            logger.debug("connecting to the rig on %s at %d baud", port or "any USB port", baud)
            rig = connect(port, baud)
            logger.debug("connected")
            rig.transport.on_busy = lambda: print_status("The rig is busy; waiting for it.")
            rig.transport.track = track_progress
            return rig

        return verb(open_rig=open_rig, **arguments)

    return with_rig


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, such as "3 pieces"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_grade_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{grade}: {count}" for grade, count in counts.items())


_PROMPTS = {
    "place": "Put a piece or a tray in place and press the rig's button.",
    "turn": "Turn it over and press the rig's button.",
    "remove": "Take the piece out.",
}

wait_option = click.option(
    "--wait",
    "wait_s",
    type=click.IntRange(1),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for each piece.",
)


class PieceTimeoutError(RigError):
    """No piece was captured within the timeout."""


@dataclass(frozen=True)
class _PieceResult:
    piece: str
    status: str
    grade: str | None
    confidence: float | None
    reason: str | None


def wait_for_piece(rig: RigClient, previous: PieceProgress | None, timeout_s: int) -> PieceProgress:
    """Return the piece or tray after `previous`, printing the rig's prompts while waiting.

    Raises `PieceTimeoutError` after `timeout_s`, and `RigError` if the rig reports a fault.
    """
    deadline, printed = time.monotonic() + timeout_s, set[str]()
    for step in follow_piece(rig, previous):
        if step.result is not None:
            validate_response(list[_PieceResult], step.get_results())
            break
        if step.fault:
            raise RigError(str(step.fault))
        if time.monotonic() > deadline:
            raise PieceTimeoutError(
                f"no piece came within {timeout_s} s; show one, or give a longer --wait"
            )
        prompts = () if step.replay or step.practice else (_PROMPTS[step.prompt],)
        for advice in (*map(str, step.warnings), *prompts):
            if advice not in printed:
                printed.add(advice)
                print_error(advice)
    return step
