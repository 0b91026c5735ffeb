"""The real transport and server, joined by a line that injects faults on a virtual clock."""

import heapq
import itertools

from cork_device.server.serial_link import LinkServer
from cork_host.sync.transport import Transport
from cork_shared.core.framing import FrameReader, decode_packets
from cork_shared.protocol.connections import READ_TIMEOUT_S, get_transmission_time_s


class FaultyLine:
    """`fault(index, frame)` returns `(delay_s, bytes)` for each copy of a frame that is delivered.

    Frames are indexed in the order of sending, in both directions together.
    """

    def __init__(self, server, fault=None, baud=921_600):
        self.server = server
        self.fault = fault or (lambda _, envelope: [(0, envelope)])
        self.baud = baud
        self.time_s = 0.0
        self.frame_count = 0
        self.byte_count = 0
        self._rig_reader = FrameReader()
        self._in_flight = []
        self._sequence = itertools.count()

    def make_transport(self, **options):
        return Transport(self, "line", self.baud, now=lambda: self.time_s, **options)

    def write(self, data):
        self._send(data, to_rig=True)

    def read(self):
        deadline = self.time_s + READ_TIMEOUT_S
        while self._in_flight and self._in_flight[0][0] <= deadline:
            arrival, _, to_rig, data = heapq.heappop(self._in_flight)
            self.time_s = max(self.time_s, arrival)
            if not to_rig:
                return data
            for packet in decode_packets(self._rig_reader.feed(data)):
                if reply := self.server.reply_to(packet):
                    self._send(reply.encode(), to_rig=False)
        self.time_s = deadline
        return b""

    def drain(self):
        """Deliver every frame that is still in flight."""
        while self._in_flight:
            self.read()

    def close(self):
        pass

    def _send(self, envelope, to_rig):
        self.frame_count += 1
        self.byte_count += len(envelope)
        for delay, data in self.fault(self.frame_count - 1, envelope):
            arrival = self.time_s + delay + get_transmission_time_s(len(data), self.baud)
            heapq.heappush(self._in_flight, (arrival, next(self._sequence), to_rig, data))


def make_recording_server(hold_s=30):
    """Return a server that replies with the reversed request, and the list of handled requests."""
    handled = []

    def handle(request):
        handled.append(request)
        return request[::-1]

    return LinkServer(lambda _: {"rig": "test"}, handle, hold_s), handled


BOOT_NOISE = b"\xff\xfe\0\x80[    0.000000] Booting Linux on physical CPU 0x0\r\n\0\0\xf8"
MODEM_MANAGER_PROBE = b"AT\rAT\rAT+GCAP\r~\0x\xf0~"
FAULTS = {
    "dropped": lambda envelope: [],
    "corrupted": lambda envelope: [(0, envelope[:9] + bytes([envelope[9] ^ 0x10]) + envelope[10:])],
    "cut off": lambda envelope: [(0, envelope[: len(envelope) // 2])],
    "repeated": lambda envelope: [(0, envelope), (0, envelope)],
    "repeated much later": lambda envelope: [(0, envelope), (2, envelope), (60, envelope)],
    "delayed": lambda envelope: [(3, envelope)],
    "after boot noise": lambda envelope: [(0, BOOT_NOISE + envelope)],
    "split by AT commands": lambda envelope: [
        (0, envelope[:7] + MODEM_MANAGER_PROBE + envelope[7:])
    ],
}


def inject_fault_at(fault_index, fault):
    """Return a fault function that applies `fault` to the frame at `fault_index` alone."""
    return lambda index, envelope: fault(envelope) if index == fault_index else [(0, envelope)]
