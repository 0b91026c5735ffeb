"""Rigs for tests: in this process, or as a process at the end of a pseudo-terminal."""

import contextlib
import os
import secrets
import select
import sys
import threading
from dataclasses import dataclass, field
from unittest import mock

from cork_device.acquisition.replay_source import ReplaySource
from cork_device.runtime.rig import Rig
from cork_device.server.serial_link import LinkServer, RequestDispatcher
from cork_device.storage import recorder
from cork_device.storage.database import get_log_path
from cork_host.sync.client import RigClient, follow_piece
from cork_host.sync.exports import open_export
from cork_shared.events.repeats import LotIndex
from cork_shared.protocol.inventory import find_product
from cork_shared.protocol.requests import EditProduct, GetStatus
from tests.support.command_line import LAPTOP_PYTHON, run_cork_with
from tests.support.faulty_line import FaultyLine


class RecordingSource(ReplaySource):
    """A replay source that records what the rig signals."""

    def __init__(self, directory):
        super().__init__(directory)
        self.signals, self.selections, self.ready, self.closed = [], [], None, False

    def signal_result(self, outcome, bin_number):
        self.signals.append((outcome, bin_number))

    def select_product(self, diameter_um, calibration, trays=False):
        self.selections.append((diameter_um, calibration))

    def set_ready(self, ready):
        self.ready = ready

    def close(self):
        super().close()
        self.closed = True


class _EmptyIndex(LotIndex):
    def link_events(self, events):
        return {}


@contextlib.contextmanager
def run_rig(state_directory, source, max_log_bytes=10**9, clock=None, links_repeats=False):
    """Yield a started rig in this process. `source` may be a directory of photos to replay.

    Without `links_repeats`, each replay of a photo stands for a new cork.
    """
    if isinstance(source, os.PathLike):
        source = ReplaySource(source)
    rig = Rig(state_directory, source, max_log_bytes, clock)
    thread = threading.Thread(target=rig.run)
    thread.start()
    try:
        rig.wait_until_started()
        with mock.patch.object(recorder, "LotIndex", LotIndex if links_repeats else _EmptyIndex):
            yield rig
    finally:
        rig.stop()
        thread.join()


def feed_pieces(rig, count=1):
    return [take_piece(rig).result for _ in range(count)]


def take_piece(rig):
    """Acquire and return one piece or tray, from a rig in this process or over a link."""
    return next(step for step in follow_piece(rig) if step.result is not None or step.fault)


def read_records(state_directory):
    """Return the log's records in order, read as a laptop reads an export."""
    with open_export(get_log_path(state_directory)) as log:
        return [
            event.decode_record()
            for sequence_range in log.spans()
            for event, _ in log.entries(sequence_range, False)
        ]


def build_edit(rig, name=None, grades=None, diameter_um=None, product=None):
    """Return an `EditProduct`. `grades` lists the new names, or maps each to those it replaces."""
    status = rig.execute(GetStatus())
    old = find_product(status.products, product or status.product.name)
    if grades is not None and not isinstance(grades, dict):
        grades = {grade: [grade] if grade in old.grades else [] for grade in grades}
    definition = old.redefine(name, grades and list(grades.items()), diameter_um)
    return EditProduct(definition, secrets.token_hex(6))


def make_line(rig, fault=None):
    dispatcher = RequestDispatcher(rig)
    return FaultyLine(
        LinkServer(dispatcher.handle_hello, dispatcher.handle_message, hold_s=60), fault
    )


def connect_client(line):
    return RigClient.open_session(line.make_transport())


def run_cork_on_port(*arguments, port=None, laptop=False):
    environment = os.environ | ({"CORK_PORT": port} if port else {})
    return run_cork_with(LAPTOP_PYTHON if laptop else sys.executable, arguments, env=environment)


@dataclass
class NullModemCable:
    """Two pseudo-terminals joined like a null-modem cable, which counts the bytes transferred."""

    transferred_bytes: int = 0
    unplug_after_bytes: float = float("inf")
    _descriptors: list = field(default_factory=list)

    def __enter__(self):
        import tty

        ends = [os.openpty(), os.openpty()]
        for _, end in ends:
            tty.setraw(end)
        self.rig_end, self.laptop_end = (os.ttyname(end) for _, end in ends)
        self._descriptors = [descriptor for pair in ends for descriptor in pair]
        self._thread = threading.Thread(
            target=self._relay_bytes, args=[middle for middle, _ in ends]
        )
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.unplug_after_bytes = 0
        self._thread.join()

    def _relay_bytes(self, left, right):
        for descriptor in left, right:
            os.set_blocking(descriptor, False)
        pending = {left: b"", right: b""}
        while self.transferred_bytes < self.unplug_after_bytes:
            writers = [end for end, data in pending.items() if data]
            readable, writable, _ = select.select([left, right], writers, [], 0.05)
            for end in readable:
                pending[right if end == left else left] += os.read(end, 65536)
            for end in writable:
                with contextlib.suppress(BlockingIOError):
                    written = os.write(end, pending[end])
                    pending[end] = pending[end][written:]
                    self.transferred_bytes += written
        for descriptor in self._descriptors:
            os.close(descriptor)
