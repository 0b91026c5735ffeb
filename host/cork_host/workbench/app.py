"""The workbench's Flask application, with one blueprint for each group of screens."""

from contextlib import suppress

from flask import Flask

from cork_host.product.directory import find_product, map_product_directories
from cork_host.workbench import (
    demo_routes,
    evidence_routes,
    grade_routes,
    lots_routes,
    model_routes,
    phone_routes,
    piece_routes,
    report_routes,
    rig_routes,
    shell_routes,
    sorter_routes,
    trace_routes,
    transfer_routes,
    tray_routes,
)
from cork_host.workbench.context import MeasuringTimeoutError, Workbench, register_error_handlers
from cork_host.workbench.phone.link import PhoneLink
from cork_host.workbench.tray_routes import register_tray_routes
from cork_host.workbench.uploads import MAX_UPLOAD_BYTES
from cork_shared.core.errors import CorkError
from cork_shared.web.app import WebServer, create_secure_app, make_json_response

_ROUTE_MODULES = (
    shell_routes,
    piece_routes,
    grade_routes,
    model_routes,
    rig_routes,
    sorter_routes,
    lots_routes,
    trace_routes,
    report_routes,
    transfer_routes,
    demo_routes,
    evidence_routes,
    phone_routes,
    tray_routes,
)
_THREAD_COUNT = 12


def create_app(workbench: Workbench) -> Flask:
    app = create_secure_app(__name__)
    app.extensions["workbench"] = workbench
    app.extensions["phone"] = PhoneLink(workbench.root, workbench.phone_address)
    for module in _ROUTE_MODULES:
        app.register_blueprint(module.routes, url_prefix="/api")
    register_tray_routes(app, workbench.root)
    register_error_handlers(app)
    app.register_error_handler(
        MeasuringTimeoutError, lambda error: make_json_response(measuring=vars(error))
    )
    return app


class _WorkbenchServer(WebServer):
    """Closes the phone's listener with its own."""

    def __init__(self, app: Flask, port: int) -> None:
        super().__init__(app, port, _THREAD_COUNT, MAX_UPLOAD_BYTES)
        self._phone_link: PhoneLink = app.extensions["phone"]

    def close(self) -> None:
        self._phone_link.close()
        self._phone_link.session.wait_until_idle()
        super().close()


def start_server(workbench: Workbench, port: int) -> WebServer:
    """Serve `workbench` on loopback `port`. Port 0 selects a free one."""
    workbench.uploads.delete_abandoned()
    for name in list(map_product_directories(workbench.root))[:1]:
        # The page reports a product that cannot be read.
        with suppress(CorkError):
            workbench.rankings.prepare(find_product(workbench.root, name))
    return _WorkbenchServer(create_app(workbench), port)
