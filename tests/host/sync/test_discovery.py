"""Finding the rig among the ports that a laptop lists."""

import sys
from types import SimpleNamespace

import pytest
from serial.tools.list_ports_common import ListPortInfo

from cork_host.sync import discovery
from cork_shared.protocol.connections import PortBusyError

APPLE_DRIVER, MAKERS_DRIVER = "/dev/cu.usbserial-0001", "/dev/cu.SLAB_USBtoUART"


def listed(device, vid, location):
    port = ListPortInfo(device, skip_link_detection=True)
    port.vid, port.location = vid, location
    return port


def plug_in(monkeypatch, ports):
    """The whole module is replaced, because Wine cannot load pyserial's own."""
    listing = SimpleNamespace(comports=lambda: ports)
    monkeypatch.setitem(sys.modules, "serial.tools.list_ports", listing)


@pytest.mark.parametrize("busy", [APPLE_DRIVER, MAKERS_DRIVER])
def test_one_cable_that_a_mac_lists_twice_is_one_rig(monkeypatch, busy):
    def reach(port, *_):
        if port == busy:
            raise PortBusyError(port)
        return SimpleNamespace(port=port)

    ports = [listed(name, 0x10C4, "20-1") for name in (APPLE_DRIVER, MAKERS_DRIVER)]
    plug_in(monkeypatch, ports)
    monkeypatch.setattr(discovery, "connect_to_port", reach)
    monkeypatch.setattr(discovery, "RigClient", SimpleNamespace)
    assert {discovery.connect().port, busy} == {APPLE_DRIVER, MAKERS_DRIVER}


def test_cables_whose_place_the_driver_hides_stay_apart(monkeypatch):
    ports = [listed("COM4", 0x403, None), listed("COM5", 0x403, None), listed("COM1", None, None)]
    plug_in(monkeypatch, ports)
    assert discovery.list_usb_adapters() == [["COM4"], ["COM5"]]
