"""The transform from a camera to the training camera, as plain data that a rig can store."""

from dataclasses import dataclass

import msgspec

from cork_shared.core.message import Message

# A transform needs this many reference corks that are identified and unchanged.
MIN_REFERENCE_COUNT = 3
RECOMMENDED_REFERENCE_COUNT = 7

UNIT_BITS = 10
UNIT = 1 << UNIT_BITS
# The knots of the tone curves, in 1/16 of a level. They are denser in the shadows, where flare
# bends a curve most.
CURVE_LEVELS = tuple(16 * level for level in (*range(0, 48, 8), *range(48, 241, 16), 255))

Curves = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class CameraCorrection:
    """The operations on a head's patch, in their order. Amounts are in 1/UNIT.

    The rig stores the field names.
    """

    # The blend towards a smoothed copy, which undoes a camera's sharpening.
    softening: int = 0
    # The added gain on each color's difference from its gray level.
    saturation: int = 0
    # The tone curves of red, green and blue: the output at each of `CURVE_LEVELS`.
    curves: Curves = (CURVE_LEVELS,) * 3
    # The amount of unsharp masking in linear light, which undoes a lens's blur.
    sharpening: int = 0
    # The added gain at the rim, which undoes vignetting.
    shading: int = 0
    # The fraction of a head's `LocalOptics.flare` that is real, and not a sheen on the board.
    flare_gain: int = 0
    # The fraction of a head's `LocalOptics.level` that a phone's local tone mapping added.
    pedestal_gain: int = 0
    # These are set for one head of a tray: the linear light and the level that are subtracted
    # before the curves, in the units of `LocalOptics`, and the sharpening across x and a diagonal.
    flare: int = 0
    pedestal: int = 0
    axial_sharpening: int = 0
    diagonal_sharpening: int = 0


IDENTITY_CORRECTION = CameraCorrection()


class CameraTransform(msgspec.Struct, frozen=True):
    """The result of fitting a camera to the reference corks. The rig stores it as JSON."""

    correction: CameraCorrection = IDENTITY_CORRECTION
    # The residual gain of each feature after `correction`, in 1/65536.
    gains: dict[str, int] = msgspec.field(default_factory=dict)
    # For each `ImageQuality` metric: its median offset from the training camera, and the
    # references' largest deviation from that offset. A metric that no reference could measure has
    # no key.
    offsets: dict[str, int] = msgspec.field(default_factory=dict)
    scatter: dict[str, int] = msgspec.field(default_factory=dict)
    # The cameras named in the EXIF data of the references' photos.
    cameras: tuple[str, ...] = ()
    # The names of the references that were used, and a message about each of the others.
    used_references: tuple[str, ...] = msgspec.field(default=(), name="used")
    exclusion_messages: tuple[Message, ...] = msgspec.field(default=(), name="left_out")
    # Of 1,000 graded pieces, those that the training camera would grade differently. It is `None`
    # without a model.
    changes_per_thousand: int | None = None
    # If set, every piece that is measured through this transform is unsure for this reason.
    abstain_reason: Message | None = msgspec.field(default=None, name="doubt")
    # The references stood in the photo that is corrected, so each head gets its local correction.
    is_local: bool = False
    # The distance from a grade boundary within which a piece is unsure, as a fraction of its
    # classifier inputs, in 1/65536.
    margin: int = 0

    @property
    def passed(self) -> bool:
        return self.abstain_reason is None

    def format_summary(self) -> Message:
        """Return the operator's one-line result of the fit."""
        if self.abstain_reason:
            return self.abstain_reason
        if self.changes_per_thousand is None:
            return Message(
                "the camera is matched by {count} reference corks",
                id="camera.matched",
                count=len(self.used_references),
            )
        return Message(
            "the camera is matched by {count} reference corks; "
            "expect about {changes} in 100 pieces to change grade",
            id="camera.matched_with_estimate",
            count=len(self.used_references),
            changes=max((self.changes_per_thousand + 5) // 10, 1),
        )
