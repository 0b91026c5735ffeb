"""Builds the immutable snapshot of the rig's state, on the grading thread."""

from collections.abc import Iterator

from cork_device.acquisition.replay_source import ReplaySource
from cork_device.alerts import Alerts
from cork_device.clock import Clock
from cork_device.runtime.inspection import CollectionTask, ReferenceCheckTask
from cork_device.runtime.inspection_loop import InspectionLoop
from cork_shared.camera_normalization.training_camera import count_set_size
from cork_shared.core.message import Message
from cork_shared.protocol.status import ReferenceStatus, Snapshot


class SnapshotBuilder:
    def __init__(self, loop: InspectionLoop, alerts: Alerts, clock: Clock) -> None:
        self._loop, self._alerts, self._clock = loop, alerts, clock

    def build(self, revision: int) -> Snapshot:
        loop = self._loop
        active, recorder, state = loop.active, loop.log.recorder, loop.source.get_state()
        product, model = active.product, active.model
        collection = loop.task if isinstance(loop.task, CollectionTask) else CollectionTask()
        return Snapshot(
            revision=revision,
            rig=active.inventory.rig,
            replay=isinstance(loop.source, ReplaySource),
            starting=loop.is_starting,
            prompt=state.prompt,
            fault=loop.get_fault(),
            warnings=(*state.warnings, *loop.log.warnings, *self._iter_warnings(state.wired_bins)),
            alerts=self._alerts.messages,
            product=product,
            products=active.inventory.products,
            model=model.facts if model else None,
            runtime=model.runtime if model else None,
            lot=recorder.lot,
            counts=recorder.totals.counts,
            pieces_per_minute=loop.throughput.get_pieces_per_minute(self._clock.monotonic()),
            recent=recorder.recent,
            teaching=collection.grade,
            samples=dict(recorder.totals.samples.by_grade),
            last_run=recorder.last_run,
            clock_trusted=self._clock.is_trusted,
            storage=loop.log.storage,
            collecting=collection.role,
            collected=recorder.totals.samples.by_role,
            references=self._get_reference_status(),
            tray=recorder.tray_map,
            last_undo=recorder.last_undo,
            calibration_step=state.calibration_step,
            wired_bins=state.wired_bins,
            practice=state.practice,
        )

    def _iter_warnings(self, wired_bins: int | None) -> Iterator[Message]:
        loop, product = self._loop, self._loop.active.product
        if wired_bins and not product.in_trays and max(product.bins) > wired_bins:
            yield Message(
                "bin {bin} has no pin, so it gets no signal; "
                "choose another bin, or add a pin to bins in rig.toml",
                bin=min(number for number in product.bins if number > wired_bins),
            )
        if loop.task is not None or loop.active.model is None:
            return
        if (
            loop.normalization.abstain_reason
            and not product.in_trays
            and not loop.log.recorder.tray
        ):
            yield loop.normalization.abstain_reason
        if missing_grades := self._list_grades_never_given(loop.active.model.facts.grades):
            yield Message(
                "the model never gives {grades}, so such pieces get another grade; "
                "teach them, then train and flash again",
                grades=", ".join(missing_grades),
            )

    def _list_grades_never_given(self, model_grades: tuple[str, ...]) -> list[str]:
        """Return the grades that the model lacks, except default grades that have no sample."""
        product, totals = self._loop.active.product, self._loop.log.recorder.totals
        missing_grades = product.list_grades_never_given(model_grades)
        return [
            grade
            for grade in missing_grades
            if not product.default_grades or totals.samples.by_grade.get(grade)
        ]

    def _get_reference_status(self) -> ReferenceStatus | None:
        loop, check = self._loop, self._loop.active.check
        if loop.active.model is None or not loop.active.model.facts.references:
            return None
        return ReferenceStatus(
            count=count_set_size(loop.active.model.model.references),
            due=loop.normalization.abstain_reason,
            shown=loop.task.cork_count if isinstance(loop.task, ReferenceCheckTask) else None,
            rejection=loop.task.rejection if isinstance(loop.task, ReferenceCheckTask) else None,
            last_check=loop.last_check or (check.outcome if check else None),
            passed_ms=check.time_ms if check and check.match.passed else None,
        )
