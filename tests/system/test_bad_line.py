import random
import threading

import pytest

from cork_device.server.serial_link import LinkServer
from cork_shared.core import framing
from cork_shared.core.errors import RigError
from tests.support.faulty_line import FAULTS, FaultyLine, inject_fault_at, make_recording_server

REQUESTS = [b"trigger", random.Random(1).randbytes(150_000), b"trigger", b"trigger"]


def converse(line):
    transport = line.make_transport()
    transport.open_session()
    answers = [transport.send_request(request) for request in REQUESTS]
    line.drain()
    return answers


def envelopes_in_a_conversation():
    line = FaultyLine(make_recording_server()[0])
    converse(line)
    return line.frame_count


@pytest.mark.parametrize("fault", FAULTS)
def test_each_request_is_done_once_whichever_envelope_goes_wrong(fault):
    for number in range(envelopes_in_a_conversation()):
        server, done = make_recording_server()
        answers = converse(FaultyLine(server, inject_fault_at(number, FAULTS[fault])))
        assert done == REQUESTS
        assert answers == [request[::-1] for request in REQUESTS]


@pytest.mark.parametrize("seed", range(10))
def test_many_faults_at_once(seed):
    chance = random.Random(seed)

    def fault(_, envelope):
        return (
            chance.choice([*FAULTS.values()])(envelope)
            if chance.random() < 0.3
            else [(0, envelope)]
        )

    server, done = make_recording_server()
    assert converse(FaultyLine(server, fault)) == [request[::-1] for request in REQUESTS]
    assert done == REQUESTS


def test_a_line_that_loses_a_byte_in_every_few_thousand_still_gets_through():
    chance = random.Random(2)

    def lossy(_, envelope):
        return [
            (0, envelope if chance.random() < (1 - 1 / 5000) ** len(envelope) else envelope[:-2])
        ]

    server, done = make_recording_server()
    assert converse(FaultyLine(server, lossy))[1] == REQUESTS[1][::-1]
    assert done == REQUESTS


def test_silence_from_any_envelope_on_ends_in_one_error_and_nothing_half_done():
    for last in range(envelopes_in_a_conversation()):
        server, done = make_recording_server()
        line = FaultyLine(
            server, lambda n, envelope, last=last: [(0, envelope)] if n < last else []
        )
        with pytest.raises(RigError, match=r"no rig answers|stopped answering"):
            converse(line)
        assert done == REQUESTS[: len(done)]
        assert line.time_s < 20


def test_endless_noise_does_not_keep_the_laptop_waiting():
    line = FaultyLine(make_recording_server()[0])
    read = line.read
    line.read = lambda: read()[:0] + b"login: "
    with pytest.raises(RigError, match="no rig answers"):
        line.make_transport().open_session()


def test_a_port_that_echoes_is_no_rig():
    line = FaultyLine(make_recording_server()[0])
    line.server.reply_to = lambda packet: packet
    with pytest.raises(RigError, match="no rig answers"):
        line.make_transport().open_session()


def test_a_request_is_never_repeated_to_a_rig_that_restarted():
    (server, done), (restarted, done_again) = make_recording_server(), make_recording_server()

    def restart_in_place_of_the_answer(_):
        line.server = restarted
        return []

    line = FaultyLine(server, inject_fault_at(3, restart_in_place_of_the_answer))
    with pytest.raises(RigError, match="restarted"):
        converse(line)
    assert (done, done_again) == ([b"trigger"], [])


def test_a_slow_request_outlasts_the_laptops_patience_for_silence():
    go_on, done = threading.Event(), []

    def handle(request):
        go_on.wait()
        done.append(request)
        return b"done"

    def each_envelope_takes_a_while(_, envelope):
        if line.time_s > 100:
            line.server._hold_s = 60
            go_on.set()
        return [(0.2, envelope)]

    line, told = (
        FaultyLine(LinkServer(lambda _: {}, handle, 0.001), each_envelope_takes_a_while),
        [],
    )
    transport = line.make_transport(on_busy=lambda: told.append("busy"))
    transport.open_session()
    assert transport.send_request(b"flash") == b"done"
    assert (done, told) == ([b"flash"], ["busy"])


def test_another_protocol_version_is_named():
    line = FaultyLine(LinkServer(lambda _: {"protocol": framing.PROTOCOL_VERSION + 1}, bytes))
    with pytest.raises(RigError, match="rig speaks protocol 3 and this laptop 2"):
        line.make_transport().open_session()


def test_the_slowest_baud_rate_works():
    server, done = make_recording_server()
    converse(FaultyLine(server, baud=9600))
    assert done == REQUESTS
