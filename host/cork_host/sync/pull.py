"""Fetches what is new from a rig, or from its export on a USB stick.

The log comes first, and then the few thumbnails that a report shows, so that the lots can be
reported while the samples and the other thumbnails are still on their way.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from cork_host.journal import lock_workspace
from cork_host.lots.counts import list_typical_piece_ids
from cork_host.sync.transport import create_protocol_error, translate_validation_errors
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_host.workspace.dataset_linking import build_link, check_pull_directory, is_named_after
from cork_host.workspace.dataset_migration import convert_renaming
from cork_host.workspace.lot_repeats import link_received_pieces
from cork_host.workspace.product_catalog import ProductCatalog, load_product_catalog
from cork_host.workspace.sample_filing import (
    UNKNOWN_PRODUCT,
    PulledDataset,
    Sample,
    SampleFiler,
    append_link,
    list_samples,
)
from cork_host.workspace.store import Page, WorkspaceStore, open_store
from cork_shared.core.errors import InputRejectedError, RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.events.rig_log import PAGE_SIZE, FetchedSample
from cork_shared.events.schema import (
    Event,
    ProductChange,
    Renaming,
    Setup,
    format_event_id,
    parse_event_id,
)
from cork_shared.events.store import DAMAGED_KIND, EncodedImages, SequenceRange
from cork_shared.products import ProductDefinition, ProductLink, get_roots, is_subset

# Thumbnails per grade of a lot. The owner may still regrade the most typical piece.
_TYPICAL_PIECE_COUNT = 3
_REPORT_THUMBNAILS_STAGE = Message("Fetching the reports' pictures")
_OTHER_THUMBNAILS_STAGE = Message("Fetching the other pictures; the lots can be reported already")


class LogSource(Protocol):
    """A rig's log, over the link or in an export."""

    def spans(self) -> tuple[SequenceRange, ...]: ...

    def entries(
        self, span: SequenceRange, thumbnails: bool = True
    ) -> list[tuple[Event, EncodedImages]]: ...

    def thumbnails(self, event_ids: Sequence[str]) -> list[EncodedImages]: ...

    def fetch_sample(self, session_id: str, seq: int) -> FetchedSample: ...

    def mark_saved(self, spans: Sequence[SequenceRange], unsaved: Sequence[str] = ()) -> None: ...


@dataclass
class PullResult:
    """The field names are keys of `cork pull --json`."""

    pieces: int = 0
    samples: int = 0
    # Samples pulled earlier that an undo or a correction has moved.
    changed: int = 0
    # Samples and events that the rig no longer holds.
    missing: int = 0
    dropped: int = 0
    # Events and samples that the rig holds damaged.
    damaged: int = 0
    # Intact samples whose product is not known, because the record of their setup is damaged.
    without_product: int = 0
    datasets: list[PulledDataset] = field(default_factory=list)


def pull(
    source: LogSource, root: Path, progress: Progress = NO_PROGRESS, quick: bool = False
) -> PullResult:
    """Pull into workspace `root`. It may be interrupted: the rig is told only of what is synced.

    A `quick` pull stops once the lots can be reported, and leaves the rest for the next one.
    """
    check_pull_directory(root)
    ranges = source.spans()
    with open_store(root, create=True) as store, translate_validation_errors():
        session = _PullSession(source, ranges, root, store, progress)
        last_position = store.get_last_position()
        try:
            session.copy_log()
        finally:
            with store.database:
                link_received_pieces(store, last_position)
        changes = session.link_products()
        session.copy_thumbnails(session.list_report_thumbnails(), _REPORT_THUMBNAILS_STAGE)
        if not quick:
            session.copy_samples(changes)
            session.copy_thumbnails(session.list_pending_thumbnails(), _OTHER_THUMBNAILS_STAGE)
            source.mark_saved(ranges, session.unsaved_ids)
    for warning in _iter_warnings(session.result):
        progress.warn(warning)
    return session.result


class _PullSession:
    def __init__(
        self,
        source: LogSource,
        ranges: Sequence[SequenceRange],
        root: Path,
        store: WorkspaceStore,
        progress: Progress,
    ) -> None:
        self._source, self._ranges, self._progress = source, ranges, progress
        self._root, self._store = root, store
        self._last_seqs = {session.boot: session.last_seq for session in ranges}
        self._filer = SampleFiler(root, store)
        self.result = PullResult()
        # Pieces whose samples the rig must keep, because it sent nothing intact.
        self.unsaved_ids: list[str] = []

    def copy_log(self) -> None:
        cursors = self._store.get_cursors()
        new_ranges = [
            replace(
                source_range,
                first_seq=max(source_range.first_seq, cursors.get(source_range.boot, 0) + 1),
            )
            for source_range in self._ranges
        ]
        total_count = sum(
            max(0, new_range.last_seq + 1 - new_range.first_seq) for new_range in new_ranges
        )
        received_count = 0
        for page_range, page in self._iter_pages(new_ranges):
            events = self._store.store_page(page_range.boot, page_range.last_seq, page)
            self.result.pieces += sum(event.kind == "piece" for event in events)
            self.result.damaged += sum(event.kind == DAMAGED_KIND for event in events)
            received_count += len(page)
            self._progress.advance(Message("Fetching the log"), received_count, total_count)
        self.result.dropped = total_count - received_count

    def link_products(self) -> dict[str, ProductChange]:
        """Link the source's products that are new here to datasets of their present names.

        Return the source's changes of products that are still to be followed, by event id.
        """
        with lock_workspace(self._root):
            timeline = list(self._iter_product_events())
            links = self._load_catalog().links
            histories: dict[str, list[tuple[str, ProductDefinition]]] = {}
            for event_id, definition, _ in timeline:
                product_id = links.resolve_product_id(definition.id)
                histories.setdefault(product_id, []).append((event_id, definition))
            for history in histories.values():
                if self._filer.link_to_namesake(history[-1][1]):
                    self._mark_handled(event_id for event_id, _ in history)
            return {
                event_id: change
                for event_id, _, change in timeline
                if change and not self._is_handled(event_id) and not self._is_handled(change.key)
            }

    def list_pending_thumbnails(self) -> list[str]:
        return [
            format_event_id(session_id, seq)
            for session_id, last_seq in self._last_seqs.items()
            for seq in self._store.list_pending_thumbnails(session_id)
            if seq <= last_seq
        ]

    def list_report_thumbnails(self) -> list[str]:
        """Return the ids of the pending thumbnails that the report of a lot would show."""
        if not (pending_ids := set(self.list_pending_thumbnails())):
            return []
        first_seq = min(map(_get_seq, pending_ids))
        piece_ids = list_typical_piece_ids(self._store, first_seq, _TYPICAL_PIECE_COUNT)
        return [piece_id for piece_id in piece_ids if piece_id in pending_ids]

    def copy_thumbnails(self, event_ids: Sequence[str], stage: Message) -> None:
        for start in range(0, len(event_ids), PAGE_SIZE):
            self._progress.advance(stage, start, len(event_ids))
            requested_ids = event_ids[start : start + PAGE_SIZE]
            if len(responses := self._source.thumbnails(requested_ids)) != len(requested_ids):
                raise create_protocol_error("it sent other pictures than were asked for")
            with self._store.database:
                for event_id, thumbnails in zip(requested_ids, responses, strict=True):
                    self._store.store_thumbnails(event_id, thumbnails)

    def copy_samples(self, changes: dict[str, ProductChange]) -> None:
        filer, samples = self._filer, list_samples(self._store)
        filer.forget_deleted_datasets(samples)
        steps: dict[str, Sample | ProductChange] = {
            sample.id: sample
            for sample in samples
            if self._is_in_source(sample.id) and filer.is_missing(sample)
        }
        steps |= changes
        stage = Message("Fetching the samples; the lots can be reported already")
        # In the order of the log, so that a change finds the samples that were taught before it.
        for event_id in self._progress.track(sorted(steps, key=_get_seq), stage, len(steps)):
            if isinstance(step := steps[event_id], Sample):
                self._copy_sample(step)
                continue
            with lock_workspace(self._root):
                if not self._is_handled(event_id):
                    self._follow_change(step)
                    self._mark_handled([event_id])
        with lock_workspace(self._root):
            # Another pull may have stored newer edits of these samples meanwhile.
            samples = list_samples(self._store)
            self.result.changed = sum(map(filer.follow_edits, samples))
            filer.refile(samples)
        for event_id in self._store.list_damaged_ids():
            if self._is_in_source(event_id) and not self._is_handled(event_id):
                images, _ = self._source.fetch_sample(*parse_event_id(event_id))
                if images:
                    filer.quarantine(event_id, images)
                self._mark_handled([event_id])
        self.result.datasets = filer.describe(samples)

    def _iter_pages(self, ranges: Iterable[SequenceRange]) -> Iterator[tuple[SequenceRange, Page]]:
        """Yield each page of `ranges` with the range that it covers."""
        for remaining in ranges:
            while remaining.first_seq <= remaining.last_seq:
                page = self._source.entries(remaining, thumbnails=False)
                seqs = range(remaining.first_seq, remaining.last_seq + 1)
                if any(event.boot != remaining.boot or event.seq not in seqs for event, _ in page):
                    raise create_protocol_error("it sent other entries than were asked for")
                last_seq = page[-1][0].seq if page else remaining.last_seq
                yield replace(remaining, last_seq=last_seq), page
                remaining = replace(remaining, first_seq=last_seq + 1)

    def _iter_product_events(self) -> Iterator[tuple[str, ProductDefinition, ProductChange | None]]:
        """Yield the source's setups and changes, each with the definition that it leaves.

        A `Renaming` of format 2 is converted, and its link is stored.
        """
        all_records = self._store.list_records(Setup, ProductChange, Renaming)
        records = [(event, record) for event, record in all_records if self._is_in_source(event.id)]
        rigs = [(event.seq, record.rig) for event, record in records if isinstance(record, Setup)]
        for event, record in records:
            if isinstance(record, Setup):
                yield event.id, record.definition, None
            elif isinstance(record, ProductChange):
                yield event.id, record.after, record
            elif isinstance(record, Renaming) and rigs and not self._is_handled(event.id):
                earlier_rigs = [rig for seq, rig in rigs if seq < event.seq] or [rigs[0][1]]
                later_rigs = [rig for seq, rig in rigs if seq > event.seq] or [earlier_rigs[-1]]
                change, link = convert_renaming(record, earlier_rigs[-1], later_rigs[0])
                if all(
                    link != stored_link for _, stored_link in self._store.list_records(ProductLink)
                ):
                    append_link(self._store, link)
                yield event.id, change.after, change

    def _copy_sample(self, sample: Sample) -> None:
        images, state = self._source.fetch_sample(*parse_event_id(sample.id))
        if state == "intact":
            is_added = self._filer.add(sample, images)
            self.result.samples += is_added
            self.result.without_product += is_added and sample.product is UNKNOWN_PRODUCT
        elif state == "damaged":
            self._filer.quarantine(sample.id, images)
            self.result.damaged += 1
            self.unsaved_ids.append(sample.id)
        else:
            self.result.missing += 1

    def _follow_change(self, change: ProductChange) -> None:
        """Change the dataset as the rig changed its product, where the owner has not."""
        # Imported here because they load NumPy, which is slow.
        from cork_host.product.directory import find_product, rename_product
        from cork_host.product.grades import follow_rig_change

        self._separate_new_grades(change)
        catalog = self._load_catalog()
        before, after = map(catalog.links.resolve_definition, (change.before, change.after))
        if before.id != after.id or before.id not in catalog.datasets:
            return
        product = find_product(self._root, catalog.datasets[before.id].name)
        try:
            for old_id, new_id in follow_rig_change(product, before, after).items():
                if not is_subset(old_id, new_id):
                    self._filer.narrow_placements(product.id, old_id, new_id)
            if after.name != before.name and is_named_after(product.name, before.name):
                renamed = rename_product(product, after.name)
                self._progress.warn(
                    Message(
                        "the product {name} is now called {product}, as on the rig",
                        name=product.name,
                        product=renamed.name,
                    )
                )
        except (InputRejectedError, RequestRejectedError) as error:
            self._progress.warn(error.message)
        self._filer.refile(list_samples(self._store))

    def _separate_new_grades(self, change: ProductChange) -> None:
        """Relink a product if a grade that it adds would resolve to one of its other grades."""
        catalog = self._load_catalog()
        after = catalog.links.resolve_definition(change.after)
        if not (dataset := catalog.datasets.get(after.id)) or dataset.id == change.after.id:
            return
        old_roots = {root for grade in change.before.grades for root in get_roots(grade.id)}
        colliding_names = {
            grade.name
            for grade, resolved in zip(change.after.grades, after.grades, strict=True)
            if not get_roots(grade.id) & old_roots
            and len(after.find_overlapping_grades(resolved.id)) > 1
        }
        if colliding_names and change.before.id == change.after.id:
            ids_by_name = {
                grade.name: grade.id for grade in after.grades if grade.name not in colliding_names
            }
            append_link(self._store, build_link(change.after, dataset, ids_by_name))

    def _load_catalog(self) -> ProductCatalog:
        return load_product_catalog(self._root, self._store)

    def _is_in_source(self, event_id: str) -> bool:
        session_id, seq = parse_event_id(event_id)
        return seq <= self._last_seqs.get(session_id, -1)

    def _is_handled(self, key: str) -> bool:
        """Return whether `key`, an event id or the key of a sent edit, needs no action."""
        return bool(self._store.select_value("SELECT 1 FROM handled WHERE entry = ?", key))

    def _mark_handled(self, event_ids: Iterable[str]) -> None:
        with self._store.database:
            rows = [(event_id,) for event_id in event_ids]
            self._store.database.executemany("INSERT OR IGNORE INTO handled VALUES (?)", rows)


def _get_seq(event_id: str) -> int:
    return parse_event_id(event_id)[1]


def _iter_warnings(result: PullResult) -> Iterator[Message]:
    if result.missing:
        yield Message(
            "samples that the rig no longer holds: {count:,}; look in earlier pulls' folders",
            count=result.missing,
        )
    if result.dropped:
        yield Message(
            "older pieces that the rig no longer holds: {count:,}; look in earlier pulls' folders",
            count=result.dropped,
        )
    if result.damaged:
        yield Message(
            "damaged records and samples on the rig: {count:,}; replace its SD card",
            count=result.damaged,
        )
    if result.without_product:
        yield Message(
            "samples whose product is not known, because of a damaged record: {count:,}; "
            "move them from the folder '{name}' to their product",
            count=result.without_product,
            name=UNKNOWN_PRODUCT.name,
        )
