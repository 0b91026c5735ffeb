"""A laptop meets a rig of an earlier release, which a server here stands in for."""

import pytest

from cork_device.server.serial_link import LinkServer
from cork_host.sync.transport import RigUpgradeRequiredError
from tests.support.faulty_line import FaultyLine
from tests.support.rigs import connect_client


def test_hello_tells_owner_to_upgrade_rig_of_protocol_1():
    with pytest.raises(RigUpgradeRequiredError, match="upgrade the rig with 'cork bundle'"):
        connect_client(FaultyLine(LinkServer(lambda _: {"protocol": 1}, bytes)))
