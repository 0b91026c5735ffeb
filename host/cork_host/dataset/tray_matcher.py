"""Groups photos into the sides of trays, and sides into trays, by what they show.

Photos are one side if they show the same heads. Two sides are one tray if their patterns of holes
fit and the colors of their heads correlate. The order of capture only decides which side is the
first, and pairs trays that are too small for the correlation to tell them apart.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.photos.decoding import Photo
from cork_shared.photos.discovery import PieceFiles
from cork_shared.trays.pairing import TraySide, measure_pairing
from cork_shared.trays.tray import ONE_SIDE_ONLY
from cork_shared.types import PIXEL
from cork_shared.vision.quality.descriptor import SAME_HEAD, compute_similarity_matrix

AMBIGUOUS_SIDE = Message(
    "this side fits several other photos; name each tray's two photos <tray>_a and <tray>_b, "
    "or leave different holes empty in each tray"
)
# In tenths of a standard error of the color correlation. The first confirms a pair that has no
# better rival, and the second ends the search for one.
_CONFIRMED_SCORE, _CERTAIN_SCORE = 30, 50
_NAMED_SCORE = 1000
# A side is compared with this many of the oldest unpaired sides, and as many of the newest.
_MAX_CANDIDATE_COUNT = 24
_PROBE_HEAD_COUNT = 6
# A shot with less than this fraction of another's resolution is not worth grading.
_MIN_RELATIVE_DIAMETER = 0.8


@dataclass(eq=False)
class Shot:
    """One photo of a tray."""

    # The files with which it was listed: itself, or all that are named as one piece.
    piece: PieceFiles
    file: str
    # It holds no frame.
    side: TraySide
    sharpness: int
    # None once its memory is released.
    photo: Photo | None
    # In the order of capture.
    index: int = 0
    # Why it does not pair with the other file of `piece`.
    error: Message | None = None

    @property
    def diameter_px(self) -> int:
        heads = self.side.detections.heads
        return 2 * sorted(head.radius for head in heads)[len(heads) // 2] // PIXEL

    def is_smaller_than(self, other: "Shot") -> bool:
        return self.diameter_px < _MIN_RELATIVE_DIAMETER * other.diameter_px


ShotPair = tuple[Shot, Shot]


@dataclass(eq=False)
class Side:
    """All shots of one side of one tray."""

    shots: list[Shot] = field(default_factory=list)
    # The score of each side that may be the other one of its tray.
    scores: dict["Side", int] = field(default_factory=dict)
    # The pairs of shots that register, for each key of `scores`.
    pairs: dict["Side", list[ShotPair]] = field(default_factory=dict)

    @property
    def is_certain(self) -> bool:
        return max(self.scores.values(), default=0) >= _CERTAIN_SCORE

    def list_best_shots(self) -> list[Shot]:
        """Return the two shots that are most worth grading, or the only one."""
        large = [shot for shot in self.shots if not any(map(shot.is_smaller_than, self.shots))]
        return sorted(large, key=lambda s: (-len(s.side.detections.heads), -s.sharpness))[:2]


class TrayMatcher:
    def __init__(self) -> None:
        self.sides: list[Side] = []
        self._shot_count = 0

    def add_shots(self, shots: Sequence[Shot]) -> list[ShotPair]:
        """Add the `shots` of one listed piece. Return the new pairs that are likely to be used."""
        sides = list(map(self._assign_side, shots))
        pairs = []
        if len(shots) == 2:
            try:
                measure_pairing(shots[0].side, shots[1].side)
            except InputRejectedError as error:
                shots[0].error = shots[1].error = error.message
            else:
                if sides[0] is not sides[1] and not any(side.is_certain for side in sides):
                    self._link_sides(sides[0], sides[1], (shots[0], shots[1]), _NAMED_SCORE)
                    return [(shots[0], shots[1])]
        for shot, side in zip(shots, sides, strict=True):
            is_copy = any(
                other.side.detections == shot.side.detections and other.index < shot.index
                for other in side.shots
            )
            if not is_copy and not any(map(shot.is_smaller_than, side.shots)):
                pairs += self._find_partners(shot, side)
        return pairs

    def list_trays(self) -> list[tuple[Side, Side]]:
        """Return the pairs of sides that are one tray each, in the order of capture."""
        links = [(a, b) for a in self.sides for b in a.scores if _get_index(a) < _get_index(b)]
        trays, paired = [], set[Side]()
        for first, second in sorted(links, key=lambda link: -link[0].scores[link[1]]):
            if first.scores[second] >= _CONFIRMED_SCORE and paired.isdisjoint((first, second)):
                trays.append((first, second))
                paired |= {first, second}
        for side in self.sides:
            group = _collect_linked_sides(side, paired)
            paired.update(group)
            # A side that is missing would shift all later pairs, and leaves an odd count.
            neighbors = list(pairwise(group))[::2]
            if len(group) % 2 == 0 and all(second in first.scores for first, second in neighbors):
                trays += neighbors
        return sorted(trays, key=lambda tray: _get_index(tray[0]))

    def _assign_side(self, shot: Shot) -> Side:
        shot.index, self._shot_count = self._shot_count, self._shot_count + 1
        same = (side for side in reversed(self.sides) if _shows_same_side(shot, side.shots[0]))
        if (side := next(same, None)) is None:
            self.sides.append(side := Side())
        side.shots.append(shot)
        return side

    def _find_partners(self, shot: Shot, side: Side) -> list[ShotPair]:
        known, new_pairs = list(side.scores), dict[Side, list[ShotPair]]()
        unpaired = [other for other in self.sides if other is not side and not other.is_certain]
        newest, oldest = unpaired[::-1][:_MAX_CANDIDATE_COUNT], unpaired[:_MAX_CANDIDATE_COUNT]
        for other in dict.fromkeys([*known, *newest[:2], *oldest, *newest]):
            if other not in known and side.is_certain:
                break
            for partner in other.list_best_shots():
                pair = (partner, shot) if partner.index < shot.index else (shot, partner)
                try:
                    score = measure_pairing(pair[0].side, pair[1].side).score
                except InputRejectedError:
                    continue
                is_nearby = Path(shot.file).parent == Path(partner.file).parent
                if (score >= _CONFIRMED_SCORE or is_nearby) and pair not in side.pairs.get(
                    other, ()
                ):
                    self._link_sides(side, other, pair, score)
                    new_pairs.setdefault(other, []).append(pair)
        best = max(side.scores, key=side.scores.__getitem__, default=side)
        return new_pairs.get(best, [])

    def _link_sides(self, first: Side, second: Side, pair: ShotPair, score: int) -> None:
        for side, other in (first, second), (second, first):
            side.scores[other] = max(side.scores.get(other, score), score)
            side.pairs.setdefault(other, []).append(pair)


def explain_unpaired(side: Side, paired: set[Side]) -> Message:
    return AMBIGUOUS_SIDE if side.scores.keys() - paired else ONE_SIDE_ONLY


def _get_index(side: Side) -> int:
    return side.shots[0].index


def _collect_linked_sides(start: Side, excluded: set[Side]) -> list[Side]:
    """Return the connected component of `start` without `excluded`, in the order of capture."""
    group, pending = set[Side](), [start]
    while pending:
        if (side := pending.pop()) not in group and side not in excluded:
            group.add(side)
            pending += side.scores
    return sorted(group, key=_get_index)


def _shows_same_side(first: Shot, second: Shot) -> bool:
    """Return whether one shot shows almost no head that the other lacks.

    Half would not do, since the reference corks stand in every tray.
    """
    fewer, more = sorted((first.side.descriptors, second.side.descriptors), key=len)

    def iter_matches(descriptors: Sequence[bytes]) -> Iterator[bool]:
        rows = (compute_similarity_matrix([head], more) for head in descriptors)
        return (int(row.max()) >= SAME_HEAD for row in rows)

    probes = fewer[:: max(len(fewer) // _PROBE_HEAD_COUNT, 1)]
    if not any(iter_matches(probes[1:4])) or 2 * sum(iter_matches(probes)) < len(probes):
        return False
    return len(fewer) - sum(iter_matches(fewer)) <= len(fewer) // 10
