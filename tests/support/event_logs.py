"""A builder of pulled event logs."""

import io
from dataclasses import replace

from PIL import Image

from cork_host.workspace.store import open_store
from cork_shared.core.fixed_point import ONE
from cork_shared.events.schema import (
    KIND_NAMES,
    Event,
    HeadRecord,
    LotEnd,
    LotStart,
    ModelRecord,
    Piece,
    Setup,
    parse_event_id,
)
from cork_shared.events.store import DAMAGED_KIND
from cork_shared.products import ProductDefinition, create_grades
from cork_shared.util.typed_json import to_builtins

GRADES = ("Flor", "Extra", "Superior", "1st", "2nd", "3rd", "4th")
ACCEPTANCE_CRITERIA = "at least 65% Extra or better, at most 5% below 2nd"
NOON_MS = 1_780_315_200_000
PRODUCT = ProductDefinition("a" * 12, "Stoppers", 24_000, create_grades(GRADES))


def make_model_facts(grades=GRADES, correct_count=36, adjacent_count=2, name="model-a", **facts):
    indices = range(len(grades))
    rows = (
        [{0: correct_count, 1: adjacent_count}.get(abs(a - b), 0) for b in indices] for a in indices
    )
    return ModelRecord(name, "ordinal", "robust", tuple(grades), tuple(map(tuple, rows)), **facts)


def make_thumbnail():
    file = io.BytesIO()
    Image.new("RGB", (112, 112), "tan").save(file, "JPEG")
    return file.getvalue()


class EventLogBuilder:
    def __init__(self, rig=1, facts=None, grades=GRADES, trusted=True, time_ms=NOON_MS):
        self.rig, self.trusted, self.time_ms = rig, trusted, time_ms
        self.page, self.lot, self.piece_count = [], None, 0
        self.add_setup(facts or make_model_facts(grades), grades)

    def add_event(self, record, thumbnails=()):
        kind = KIND_NAMES[type(record)]
        seq = len(self.page) + 1
        stamp = f"{self.rig:012x}", seq, self.time_ms + seq, self.trusted
        self.page.append((Event(*stamp, kind, to_builtins(record)), thumbnails))
        return self.page[-1][0].id

    def add_setup(self, facts, grades=GRADES, product="Stoppers", diameter_um=24_000):
        self.setup = self.add_event(
            Setup(f"rig-{self.rig}", product, grades, diameter_um, None, facts)
        )
        self.product_id = None
        return self

    def use_product(self, product, **model_facts):
        """Log with ids from here on, as format 3 does. `product` is a `ProductDefinition`."""
        names, grade_ids = product.grade_names, tuple(grade.id for grade in product.grades)
        facts = make_model_facts(names, **model_facts)
        fields = f"rig-{self.rig}", product.name, names, product.diameter_um, None, facts
        self.setup = self.add_event(Setup(*fields, product_id=product.id, grade_ids=grade_ids))
        self.product_id = product.id
        return self

    def corrupt_event(self, event_id):
        """Replace an event as the rig does when it fails its checksum."""
        event, _ = self.page[index := parse_event_id(event_id)[1] - 1]
        self.page[index] = replace(event, kind=DAMAGED_KIND, body={}), ()
        return self

    def start_lot(self, name, origin="received", lot_id=None):
        start = LotStart(name, "Stoppers", origin, lot_id, self.product_id)
        self.lot, self.piece_count = self.add_event(start), 0
        return self

    def end_lot(self, lost=0):
        self.add_event(LotEnd(self.lot, self.piece_count + lost))
        self.lot = None
        return self

    def add_pieces(self, count, grade, status="graded", porosity=2.5, **facts):
        heads = (HeadRecord((0, 0, 0), {"standard_defect_area": int(porosity * ONE)}),) * 2
        heads = () if status == "refused" else heads
        piece = Piece(self.setup, status, grade, lot=self.lot, heads=heads, **facts)
        self.piece_count += count
        thumbnails = (make_thumbnail(),) * 2
        return [self.add_event(piece, thumbnails) for _ in range(count)]

    def add_grade_counts(self, *counts, grades=GRADES):
        for count, grade in zip(counts, grades, strict=False):
            self.add_pieces(count, grade)
        return self

    def save(self, directory):
        with open_store(directory, create=True) as store:
            store.store_page(self.page[0][0].boot, len(self.page), self.page)
        return directory
