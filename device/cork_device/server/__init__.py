"""The rig's two servers: the link to the laptop, and the operator's panel."""

from collections.abc import Callable

from cork_device.config import Settings
from cork_device.runtime.rig import Rig


def start_panel(
    rig: Rig, settings: Settings, port: int, report_error: Callable[[str], None]
) -> str | None:
    """Start the panel and return its URL, or call `report_error` and return None."""
    try:
        from cork_device.server.panel import PanelServer

        return PanelServer(rig, settings, port).url
    except Exception as error:  # noqa: BLE001 (nothing about the panel may stop the grading)
        report_error(f"cork-rig: grading goes on without the panel: {error}")
        return None
