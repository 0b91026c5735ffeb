"""`cork status`: how the rig stands."""

import time
from collections.abc import Iterator
from typing import Any

import click

from cork_host.cli.connection import RigOpener, format_count, format_grade_counts, rig_options
from cork_host.cli.output import json_option, print_json, print_line
from cork_shared.core.message import Message
from cork_shared.events.schema import ReferenceCheck
from cork_shared.protocol.requests import DismissAlerts, GetStatus
from cork_shared.protocol.status import PieceCounts, ReferenceStatus, Snapshot
from cork_shared.util.typed_json import to_builtins

ROLE_LABELS = {"reference": "reference corks", "unsorted": "unsorted pieces"}
ORIGIN_LABELS = {"received": ", as received", "sorted": ", sorted by the rig", None: ""}


@click.command("status")
@click.option("--dismiss", is_flag=True, help="Clear the alerts, once they are shown.")
@json_option
@rig_options
def command(open_rig: RigOpener, dismiss: bool, as_json: bool) -> None:
    """Show the rig's product, model, lot and storage, and anything that needs attention."""
    with open_rig() as rig:
        status = rig.execute(GetStatus())
        if dismiss:
            rig.execute(DismissAlerts(seen=len(status.alerts)))
    if as_json:
        print_json(_build_json_record(status, rig.version))
        return
    for label, text in _iter_status_lines(status, rig.version):
        print_line(f"{label:12} {text}")


def format_counts(counts: PieceCounts) -> str:
    others = {"unsure": counts.unsure, "refused": counts.refused}
    details = f"{format_grade_counts(counts.grades)}; {format_grade_counts(others)}"
    return f"{format_count(counts.total, 'piece')} ({details})"


def format_samples(status: Snapshot) -> str:
    others = {ROLE_LABELS[role]: count for role, count in status.collected.items() if count}
    return "; ".join(map(format_grade_counts, filter(None, (status.samples, others))))


def build_check_record(check: ReferenceCheck) -> dict[str, Any]:
    words = {"summary": str(check.summary), "left_out": list(map(str, check.left_out))}
    return dict(to_builtins(check)) | words


def _build_json_record(status: Snapshot, version: str) -> dict[str, Any]:
    product, model, references = status.product, status.model, status.references
    last_check = references.last_check if references else None
    return {
        "rig": status.rig,
        "version": version,
        "ready": status.fault is None,
        "replay": status.replay,
        "product": product.name,
        "grades": product.grades,
        "diameter_mm": product.diameter_um / 1000,
        "in_trays": product.in_trays,
        "model_id": model and model.model_id,
        "previous_model_id": product.previous_model and product.previous_model.model_id,
        "method": model and model.method,
        "runtime": status.runtime,
        "calibration_id": product.calibration,
        "check_due": bool(references and references.due),
        "last_check": last_check and build_check_record(last_check),
        "lot": status.lot and status.lot.name,
        "lot_id": status.lot and status.lot.lot_id,
        "origin": status.lot and status.lot.origin,
        "counts": to_builtins(status.counts),
        "teaching": status.teaching,
        "collecting": status.collecting,
        "samples": status.samples,
        "collected": status.collected,
        "storage": to_builtins(status.storage),
        "fault": status.fault and str(status.fault),
        "warnings": list(map(str, _list_warnings(status))),
        "alerts": list(map(str, status.alerts)),
    }


def _iter_status_lines(status: Snapshot, version: str) -> Iterator[tuple[str, object]]:
    product, storage, lot = status.product, status.storage, status.lot
    yield "Rig", f"{status.rig}, {_format_activity(status)}"
    yield "Version", f"Corkgrade {version}"
    in_trays = ", in trays" if product.in_trays else ""
    yield "Product", f"{product.name}, {product.diameter_um / 1000:g} mm{in_trays}"
    yield "Model", _format_model(status)
    if product.previous_model:
        yield "Before it", product.previous_model
    yield "Calibration", "none needed: replay" if status.replay else product.calibration or "none"
    if status.references:
        yield "References", _format_references(status.references)
    yield "Lot", f"{lot.name}{ORIGIN_LABELS[lot.origin]}" if lot else "none open"
    yield "Counted", format_counts(status.counts)
    yield "Samples", format_samples(status)
    yield "Log", f"{storage.used_bytes / 1e6:.0f} of {storage.cap_bytes / 1e6:.0f} MB"
    pieces, samples = storage.unpulled_pieces, storage.unpulled_samples
    yield "Not pulled", f"{format_count(pieces, 'piece')}, {format_count(samples, 'sample')}"
    if status.fault:
        yield "Fault", status.fault
    yield from (("Warning", notice) for notice in _list_warnings(status))
    yield from (("Alert", notice) for notice in status.alerts)


def _format_activity(status: Snapshot) -> str:
    if status.fault:
        return "not ready"
    if status.collecting:
        return f"storing {ROLE_LABELS[status.collecting]}"
    if status.references and status.references.shown is not None:
        return "being checked with reference corks"
    return f"teaching {status.teaching}" if status.teaching else "ready to grade"


def _list_warnings(status: Snapshot) -> tuple[Message, ...]:
    """Only the laptop can train a model again, so the panel does not show that advice."""
    if status.model is None or status.model.protected:
        return status.warnings
    from cork_shared.core.model import NO_CAMERA_LIMITS_WARNING  # The classifiers are slow to load.

    return *status.warnings, NO_CAMERA_LIMITS_WARNING


def _format_model(status: Snapshot) -> str:
    if (model := status.model) is None:
        return "none"
    text = f"{status.product.model}: {model.method}, {model.feature_set} features"
    if status.runtime == "core":
        text += ", run by the integer core (no TFLite interpreter is installed)"
    elif status.runtime:
        text += f", run by {status.runtime}"
    return f"{text}; no better than guessing" if model.guessing else text


def _format_references(references: ReferenceStatus) -> str:
    corks = format_count(references.count, "cork")
    if references.passed_ms and references.last_check:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(references.passed_ms // 1000))
        return f"{corks}, checked on {when}: {references.last_check.summary}"
    if references.last_check:
        return f"{corks}; the last check failed"
    return f"{corks}, not checked on this rig" if references.due else f"{corks}, taught on this rig"
