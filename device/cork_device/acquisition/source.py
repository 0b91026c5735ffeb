"""The interface of a capture source, which acquires pieces and signals their results."""

from dataclasses import dataclass
from typing import Protocol

from cork_device.calibration.file_format import CalibrationReply
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import Status
from cork_shared.photos.decoding import Photo
from cork_shared.protocol.status import Prompt
from cork_shared.types import Frame


@dataclass(frozen=True)
class Capture:
    """The calibrated frames of a piece or a tray: one for each side, or one that shows both."""

    frames: tuple[Frame, ...]
    rejection: InputRejectedError | None = None
    diameter_um: int | None = None
    ovality_um: int | None = None
    # Only replayed pieces have an id, files and photos.
    piece_id: str | None = None
    files: tuple[str, ...] = ()
    photos: tuple[Photo, ...] = ()
    # Set when the frames may be misgraded, for example after uncorrectable drift. The result
    # is then unsure.
    abstain_reason: Message | None = None
    # Set when the rims are less sharp than at calibration. A model of format 2 compensates for
    # that; for any other use of the frames it is a reason to abstain.
    defocus_warning: Message | None = None

    @property
    def unreliable_reason(self) -> Message | None:
        """The reason why the frames are unfit as a sample or for a reference check, if any."""
        return self.abstain_reason or self.defocus_warning

    @property
    def camera_names(self) -> list[str | None]:
        """The camera name in each photo's EXIF data."""
        return [photo.camera for photo in self.photos]


@dataclass(frozen=True)
class SourceState:
    prompt: Prompt
    # The reason why no piece can be captured, such as a missing camera or calibration.
    fault: Message | None = None
    # Conditions that need attention, such as drifting light, a dirty lens or a repeated head.
    warnings: tuple[Message, ...] = ()
    # Hardware that worked has stopped, and only a new process can open it again.
    needs_restart: bool = False
    # The next step, while a calibration is in progress.
    calibration_step: str | None = None
    # The number of bins that have a pin, or None if there are none.
    wired_bins: int | None = None
    # The camera and pins are simulated.
    practice: bool = False


class CaptureSource(Protocol):
    """Cameras and pins, or a replayed directory.

    One thread calls it; no call waits for the operator.
    """

    def select_product(
        self, diameter_um: int, calibration: bytes | None, trays: bool = False
    ) -> None:
        """Configure the source for a product. A corrupt `calibration` raises `CorkError`."""

    def request_class(self, class_name: str | None) -> None:
        """Name the grade, or the role such as "reference", to be fed next. None means any."""

    def trigger(self) -> None:
        """Act as if the trigger button had been pressed."""

    def poll(self) -> Capture | None:
        """Advance the acquisition, and return the capture once both heads are acquired."""

    def reset(self) -> None:
        """Discard a partly acquired piece."""

    def signal_result(self, outcome: Status, bin_number: int | None) -> None:
        """Signal a stored result.

        `bin_number` counts from 1; only a single graded piece has one.
        """

    def set_ready(self, ready: bool) -> None:
        """Enable or disable acquisition. While it is disabled, the fault lamp is on."""

    def get_state(self) -> SourceState: ...

    def get_live_view(self) -> Frame | None:
        """Return the latest frame, without capturing a new one."""

    def calibrate(self, step: str, diameter_um: int | None = None) -> CalibrationReply:
        """Run one calibration step, or `CANCEL_STEP`, and return its outcome. Steps may repeat.

        `diameter_um` is the measured diameter of the piece in the cradle, and defaults to the
        product's.
        """

    def close(self) -> None:
        """Drive every output low, and release the hardware."""
