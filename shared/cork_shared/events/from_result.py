"""From the pipeline's result to events, on the rig and on the laptop."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.events.schema import (
    AbstainKind,
    Event,
    HeadRecord,
    ModelRecord,
    Piece,
    Record,
    RuleRecord,
    Status,
    TrayRecord,
)
from cork_shared.events.tray_map import compute_map_geometry
from cork_shared.scene import PieceResult, Scene


@dataclass(frozen=True)
class SceneRecords:
    # None for a single piece, and for a tray that was refused whole.
    tray: TrayRecord | None
    # One for each of `list_logged_pieces(scene)`.
    pieces: tuple[Piece, ...]
    # The instruction for a poor tray, which is shown but not stored.
    advice: Message | None = None


def list_logged_pieces(scene: Scene) -> list[PieceResult]:
    """Return the pieces of `scene` that become events. Reference corks do not."""
    return [piece for piece in scene.pieces if piece.status != "reference"]


def build_scene_records(
    scene: Scene, setup_id: str, lot_id: str | None, name: str | None = None
) -> SceneRecords:
    """Return the records of a finished `scene`, whose files are called `name` if it has any.

    The pieces count in the lot whose part started with event `lot_id`, except those of a tray
    that was refused whole: it will be photographed again, and says nothing about its corks.
    """
    # A file's name may hold bytes that are not text.
    name = name and name.encode(errors="replace").decode()
    lot_id = None if scene.is_refused_tray else lot_id
    pieces = tuple(_build_piece(p, setup_id, lot_id, name) for p in list_logged_pieces(scene))
    references = (p.cork.place for p in scene.pieces if p.cork and p.status == "reference")
    if scene.tray is None:
        return SceneRecords(None, pieces)
    height, circles = compute_map_geometry(scene.tray)
    tray = TrayRecord(len(pieces), tuple(references), name, height=height, circles=circles)
    return SceneRecords(tray, pieces, scene.advice)


def append_scene(records: SceneRecords, append: Callable[[Record], Event]) -> list[Event]:
    """Store `records` through `append`, and return the events of the pieces."""
    tray_id = append(records.tray).id if records.tray else None
    return [append(replace(piece, tray=tray_id)) for piece in records.pieces]


def build_model_record(model: Model) -> ModelRecord:
    return ModelRecord(
        model.model_id,
        model.method,
        model.feature_config.feature_set,
        tuple(model.grades),
        tuple(map(tuple, model.confusion)),
        tuple(RuleRecord(r.feature, r.limit, r.unit, r.grade) for r in model.predictor.rules),
        len(model.references),
        model.at_baseline,
        protected=model.camera is not None,
    )


def _build_piece(piece: PieceResult, setup_id: str, lot_id: str | None, name: str | None) -> Piece:
    return Piece(
        setup_id,
        cast(Status, piece.status),
        piece.grade,
        piece.confidence,
        piece.reason,
        lot=lot_id,
        heads=tuple(
            HeadRecord(tuple(head.circle), head.values, head.defects) for head in piece.heads
        ),
        diameter_um=piece.diameter_um,
        ovality_um=piece.ovality_um,
        name=name and piece.format_name(name),
        doubt=_get_abstain_kind(piece),
        ruled=piece.rule is not None,
        grade_before_rule=piece.grade_before_rules if piece.rule else None,
        place=piece.tray_position,
        descriptors=b64encode(b"".join(piece.descriptors)).decode() if lot_id else "",
        head_grades=piece.head_grades,
        better_head=piece.better_head,
    )


def _get_abstain_kind(piece: PieceResult) -> AbstainKind | None:
    if piece.status != "unsure":
        return None
    return "close" if piece.is_ambiguous else "unlike"
