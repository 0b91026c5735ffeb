"""Tells which corks of newly added photos a product holds already."""

from collections.abc import Mapping

from cork_host.dataset.loader import measure_dataset
from cork_host.dataset.measurements import Measurement
from cork_host.dataset.scenes import create_feature_config
from cork_host.product.editing import DatasetContents
from cork_host.util.progress import Progress
from cork_shared.core.predictor import MAX_GRADES
from cork_shared.cork_index import CorkIndex, Reading


class KnownCorks:
    """The corks of a dataset, from its cached measurements, and those accepted since."""

    def __init__(self, contents: DatasetContents, progress: Progress) -> None:
        self._index = CorkIndex[int]()
        self._reference_rows: set[int] = set()
        dataset = contents.dataset
        if not contents.pieces or dataset.source != "photo":
            return
        config = create_feature_config(dataset.source, None, dataset.read_diameter_um())
        measured = measure_dataset(dataset, config, progress, include_unsorted=True)
        reference_files = {(c.source_files, c.tray_position) for c in measured.reference_corks}
        for cork in (cork for corks in measured.corks_by_files.values() for cork in corks):
            if isinstance(cork.outcome, Measurement):
                if (cork.source_files, cork.tray_position) in reference_files:
                    self._reference_rows.add(len(self._index.cork_ids))
                self._add_reading(Reading(b"".join(cork.outcome.descriptors)))

    def accept_scene(self, readings: Mapping[str | None, Reading]) -> set[str | None]:
        """Remember one scene's `readings`, by tray position. Return the positions to leave out.

        Reference corks stand in every tray, and its camera fit needs them. So they stay, as do a
        few repeats among many new corks, which may be references that are not chosen yet.
        """
        matches = dict(zip(readings, self._index.find_matches([*readings.values()]), strict=True))
        for position, match in matches.items():
            if match is None:
                self._add_reading(readings[position])
        rows = {position: match.row for position, match in matches.items() if match}
        if len(rows) == len(readings):
            return set(rows)
        if not self._reference_rows and len(rows) <= min(MAX_GRADES, len(readings) // 2):
            return set()
        return {position for position, row in rows.items() if row not in self._reference_rows}

    def _add_reading(self, reading: Reading) -> None:
        self._index.add(len(self._index.cork_ids), reading)
