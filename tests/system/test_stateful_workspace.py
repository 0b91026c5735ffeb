"""Random sequences of edits on two rigs and a laptop, against a model of what must be there.

The model knows nothing of ids. In it a grade is a set of integers, and each split halves one by a
bit of its own, so any two grades can be compared.
"""

import logging
import random
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

import pytest

from cork_host import journal
from cork_shared.core.errors import InputRejectedError
from cork_shared.protocol.requests import EndLot, Flash, StartLot
from tests.support.pulling import edit_product, map_sample_directories, pull_from_rig, teach_samples
from tests.support.rigs import connect_client, feed_pieces, make_line, run_rig

pytestmark = pytest.mark.laptop

STEP_COUNT = 60
MAX_SPLIT_COUNT = 6
INITIAL_GRADES = tuple(
    (name, frozenset(range(index << MAX_SPLIT_COUNT, index + 1 << MAX_SPLIT_COUNT)))
    for index, name in enumerate(["Flor", "Extra", "Superior"])
)


@dataclass(frozen=True)
class ProductState:
    name: str = "Cork"
    # Each is a name and a set of corks, best first.
    grades: tuple = INITIAL_GRADES
    # On the laptop: for each joined lot, the set of the names that its parts were started under.
    joined_lots: frozenset = frozenset()

    def splice(self, index, old_count, *new_grades):
        grades = *self.grades[:index], *new_grades, *self.grades[index + old_count :]
        return replace(self, grades=grades)

    def find(self, corks):
        return next((index for index, (_, c) in enumerate(self.grades) if c == corks), None)


@dataclass(frozen=True)
class Rename:
    old_name: str
    new_name: str
    # None for the product.
    corks: frozenset | None

    def apply(self, state):
        if self.corks is None:
            return replace(state, name=self.new_name) if state.name == self.old_name else state
        index = state.find(self.corks)
        if index is None or state.grades[index][0] != self.old_name:
            return state
        return state.splice(index, 1, (self.new_name, self.corks))


@dataclass(frozen=True)
class Merge:
    better: frozenset
    poorer: frozenset

    def apply(self, state):
        if (index := state.find(self.better)) is None or state.find(self.poorer) is None:
            return state
        return state.splice(index, 2, (state.grades[index][0], self.better | self.poorer))


@dataclass(frozen=True)
class Split:
    corks: frozenset
    new_name: str
    bit: int

    def apply(self, state):
        if (index := state.find(self.corks)) is None:
            return state
        poorer = frozenset(cork for cork in self.corks if cork >> self.bit & 1)
        better_grade = state.grades[index][0], self.corks - poorer
        return state.splice(index, 1, better_grade, (self.new_name, poorer))


class Part(NamedTuple):
    id: str
    piece_count: int


@dataclass
class RigState:
    directory: object
    resources: ExitStack = field(default_factory=ExitStack)
    process: object = None
    product: ProductState = field(default_factory=ProductState)
    # The corks that each sample may be, by its id.
    samples: dict = field(default_factory=dict)
    unpulled_edits: list = field(default_factory=list)
    # The `Part` of each lot that was started, by its name.
    parts: dict = field(default_factory=dict)


class Simulation:
    def __init__(self, directory, photos, seed):
        self.root, self.photos, self.random = directory / "work", photos, random.Random(seed)
        self.rigs = [RigState(directory / name) for name in "ab"]
        self.laptop, self.samples, self.parts = ProductState(), {}, {}
        self.undo_states, self.redo_states = [], []
        # Undo is refused below this depth, since a pull has added a grade to grades.txt.
        self.min_undo_depth = 0
        self.names, self.split_count = (f"N{number}" for number in count()), 0

    def start(self, blob):
        for rig in self.rigs:
            self.restart(rig)
            rig.process.execute(Flash(blob))
            for index in range(len(INITIAL_GRADES)):
                self.teach(rig, index)
            self.grade_lot(rig)
            self.pull(rig)

    def close(self):
        for rig in self.rigs:
            rig.resources.close()

    def get_product(self):
        from cork_host.product.directory import find_product

        return find_product(self.root, self.laptop.name)

    def commit(self, state):
        if state != self.laptop:
            self.undo_states.append(self.laptop)
            self.laptop, self.redo_states = state, []

    def choose_edit(self, state):
        """Return a random edit that is possible in `state`, and its grade's index."""
        index = self.random.randrange(len(state.grades))
        name, corks = state.grades[index]
        kind = self.random.choice(["product", "grade", "merge", "merge", "split", "split"])
        if kind == "merge" and 2 < len(state.grades) > index + 1:
            return Merge(corks, state.grades[index + 1][1]), index
        if kind == "split" and self.split_count < MAX_SPLIT_COUNT:
            self.split_count += 1
            return Split(corks, next(self.names), self.split_count - 1), index
        if kind == "product":
            return Rename(state.name, next(self.names), None), index
        return Rename(name, next(self.names), corks), index

    def restart(self, rig):
        rig.resources.close()
        rig.process = rig.resources.enter_context(run_rig(rig.directory, self.photos))

    def teach(self, rig, index=None):
        grades = rig.product.grades
        name, corks = self.random.choice(grades) if index is None else grades[index]
        rig.samples[teach_samples(rig.process, name, 1)[0]] = corks

    def grade_lot(self, rig):
        rig.process.execute(StartLot(name := next(self.names)))
        results = feed_pieces(rig.process, self.random.randint(1, 2))
        rig.parts[name] = Part(rig.process.get_snapshot().lot.id, len(results))
        rig.process.execute(EndLot())

    def edit_on_rig(self, rig):
        edit, index = self.choose_edit(before := rig.product)
        rig.product = after = edit.apply(before)
        sources = {
            name: [old_name for old_name, old_corks in before.grades if old_corks & corks]
            for name, corks in after.grades
        }
        edit_product(rig.process, after.name, sources)
        rig.unpulled_edits.append(edit)
        if isinstance(edit, Split):
            self.teach(rig, index + 1)

    def edit_on_laptop(self, _):
        from cork_host.product import grades
        from cork_host.product.directory import rename_product

        edit, index = self.choose_edit(self.laptop)
        product, name = self.get_product(), self.laptop.grades[index][0]
        if isinstance(edit, Merge):
            grades.merge_grades(product, self.laptop.grades[index + 1][0], name)
        elif isinstance(edit, Split):
            scores = {sample: self.random.random() for sample in self.samples}
            grades.split_grade(product, name, edit.new_name, scores)
        elif edit.corks:
            grades.rename_grade(product, name, edit.new_name)
        else:
            rename_product(product, edit.new_name)
        self.commit(edit.apply(self.laptop))

    def pull(self, rig):
        pull_from_rig(rig.process, self.root)
        for edit in rig.unpulled_edits:
            before = self.laptop
            self.commit(edit.apply(before))
            if isinstance(edit, Split) and self.laptop != before:
                self.min_undo_depth = len(self.undo_states)
        rig.unpulled_edits.clear()
        self.samples |= rig.samples
        self.parts |= rig.parts

    def send_names(self, rig):
        from cork_host.sync.push import send_names

        send_names(self.get_product(), connect_client(make_line(rig.process)))
        rig.product = self.laptop

    def undo(self, _):
        from cork_host.product.directory import undo_change

        if not self.undo_states:
            return
        if len(self.undo_states) == self.min_undo_depth:
            with pytest.raises(InputRejectedError, match="changed since"):
                undo_change(self.root, journal.get_latest_entries(self.root)[0].id)
            return
        undo_change(self.root, journal.get_latest_entries(self.root)[0].id)
        self.redo_states.append(self.laptop)
        self.laptop = self.undo_states.pop()

    def redo(self, _):
        from cork_host.product.directory import redo_change

        if self.redo_states:
            redo_change(self.root, journal.get_latest_entries(self.root)[1].id)
            self.undo_states.append(self.laptop)
            self.laptop = self.redo_states.pop()

    def list_lots(self):
        joined = sorted(map(sorted, self.laptop.joined_lots))
        return joined + [[name] for name in self.parts if not any(name in lot for lot in joined)]

    def find_lot_id(self, part_name):
        from cork_host.lots.repository import open_repository

        with open_repository([self.root]) as catalogue:
            return catalogue.get_lot_of_part(self.parts[part_name].id).id

    def join(self, _):
        from cork_host.lots.edits import join_lots

        if len(lots := self.list_lots()) > 1:
            first, second = self.random.sample(lots, 2)
            join_lots(self.root, self.find_lot_id(first[0]), self.find_lot_id(second[0]))
            others = self.laptop.joined_lots - {frozenset(first), frozenset(second)}
            self.commit(replace(self.laptop, joined_lots=others | {frozenset(first + second)}))

    def separate(self, _):
        from cork_host.lots.edits import separate_part

        if self.laptop.joined_lots:
            lot = self.random.choice(self.list_lots()[: len(self.laptop.joined_lots)])
            name = self.random.choice(lot)
            separate_part(self.root, self.find_lot_id(name), self.parts[name].id)
            lots = self.laptop.joined_lots - {frozenset(lot)} | {frozenset(lot) - {name}}
            joined_lots = frozenset(names for names in lots if len(names) > 1)
            self.commit(replace(self.laptop, joined_lots=joined_lots))

    def check_lots(self):
        from cork_host.lots.repository import open_repository

        expected = {
            frozenset(self.parts[name].id for name in lot): sum(
                self.parts[name].piece_count for name in lot
            )
            for lot in self.list_lots()
        }
        with open_repository([self.root]) as catalogue:
            lots = catalogue.lots.values()
            tallies = {frozenset(lot.part_ids): catalogue.get_pieces(lot).summary for lot in lots}
            # Both rigs replay the same corks, which count once in a joined lot.
            reading_counts = {
                ids: tally.counts.piece_count + tally.counts.repeat_count
                for ids, tally in tallies.items()
            }
            assert reading_counts == expected
            for lot in lots:
                assert self.parts[lot.name].id in lot.part_ids

    def check_dataset(self):
        from cork_host.dataset.layout import read_list

        (directory,) = self.root.glob("[!.]*/")
        grades, locations = dict(self.laptop.grades), map_sample_directories(directory)
        assert (directory.name, read_list(directory, "grades.txt")) == (self.laptop.name, [*grades])
        assert locations.keys() == self.samples.keys()
        assert len(list(directory.rglob("*.webp"))) == 2 * len(self.samples)
        by_line = read_list(directory, "by-line.txt")
        for sample, corks in self.samples.items():
            allowed = [name for name in grades if grades[name] & corks or sample in by_line]
            assert locations[sample] in allowed + ["_unsorted"] * (len(allowed) > 1), sample

    def check_rigs(self):
        for rig in self.rigs:
            snapshot, grades = rig.process.get_snapshot(), dict(rig.product.grades)
            expected_counts = Counter(
                next(name for name in grades if grades[name] & corks)
                for corks in rig.samples.values()
            )
            assert (snapshot.product.name, snapshot.product.grades) == (
                rig.product.name,
                (*grades,),
            )
            assert +Counter(snapshot.samples) == expected_counts


ACTION_WEIGHTS = {
    "teach": 4,
    "pull": 5,
    "edit_on_rig": 2,
    "edit_on_laptop": 4,
    "send_names": 2,
    "undo": 4,
    "redo": 2,
    "restart": 1,
    "grade_lot": 1,
    "join": 2,
    "separate": 1,
}


@pytest.mark.parametrize("seed", range(4))
def test_workspace_matches_model(tmp_path, photos, model_blobs, seed):
    with closing(Simulation(tmp_path, photos, seed)) as simulation:
        simulation.start(model_blobs["scaled"])
        actions = simulation.random.choices(
            [*ACTION_WEIGHTS], [*ACTION_WEIGHTS.values()], k=STEP_COUNT
        )
        for action in actions:
            rig = simulation.random.choice(simulation.rigs)
            getattr(simulation, action)(rig)
            logging.getLogger(__name__).warning(
                "%s, rig %s: %s",
                action,
                rig.directory.name,
                [name for name, _ in simulation.laptop.grades],
            )
            simulation.check_dataset()
            simulation.check_rigs()
            simulation.check_lots()
