"""Edits a product's grades and their rules, for the owner or after a rig's edit."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cork_host.dataset import layout
from cork_host.dataset.scenes import DEFAULT_FEATURE_SETS
from cork_host.product import labeling
from cork_host.product.directory import WorkspaceProduct
from cork_host.product.editing import (
    DatasetContents,
    DatasetEdit,
    concurrent_change_error,
    edit_dataset,
    encode_lines,
)
from cork_host.product.labeling import Scores, label_by_threshold
from cork_host.training.rule_parser import (
    ANY_WORM_HOLE_MM,
    DEFECT_PATTERNS,
    format_rule,
    parse_rules,
)
from cork_host.util import text_input
from cork_host.workspace.dataset_linking import to_directory_name
from cork_host.workspace.sample_filing import refile_samples
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.fixed_point import ONE
from cork_shared.core.message import Message
from cork_shared.core.predictor import MIN_GRADES
from cork_shared.core.rules import Rule
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.products import Grade, ProductDefinition, is_subset, merge_grade_ids
from cork_shared.protocol.inventory import normalize_grade_names
from cork_shared.util.names import escape_path_component, normalize_name

_MIN_LIMIT_MM, _MAX_LIMIT_MM = 0.1, 100
_GRADE_A_PORE_MM, _GRADE_B_PORE_MM = 2, 5
_FEATURES = FEATURE_SETS[DEFAULT_FEATURE_SETS["photo"]]


@dataclass(frozen=True)
class RuleLine:
    path: Path
    line: str
    # None for a line that was typed by hand and cannot be read.
    rule: Rule | None


def read_rules(contents: DatasetContents) -> list[RuleLine]:
    """Return the lines of all the dataset's rule files, with their parsed rules."""
    return [
        RuleLine(path, line, _parse_rule_line(line, contents))
        for path in contents.dataset.find_text_files(layout.RULES_FILE)
        for line in text_input.read_lines(path)
    ]


def add_rule(product: WorkspaceProduct, defect: str, typed_limit_mm: str, grade: str) -> Message:
    """Add the rule that a `defect` over `typed_limit_mm` limits a piece to `grade` at best."""
    label = Message("Added a rule", id="rule.added")
    limit_mm = text_input.parse_millimeters(typed_limit_mm)
    if (
        defect not in DEFECT_PATTERNS
        or limit_mm is None
        or not _MIN_LIMIT_MM <= limit_mm <= _MAX_LIMIT_MM
    ):
        raise InputRejectedError(Message("that is not a size; give millimetres, such as 2.5"))
    with edit_dataset(product, label) as edit:
        _append_rules(edit, [(defect, limit_mm, grade)])
    return label


def add_council_rules(product: WorkspaceProduct, below_a: str, below_b: str) -> Message:
    """Add those limits of the Cork Quality Council's grades A and B that the heads can show.

    `below_a` and `below_b` are the product's best grades that are poorer than A, and than B.
    """
    label = Message("Added the Cork Quality Council's limits", id="rule.council_added")
    rules = [
        ("largest_worm_hole", ANY_WORM_HOLE_MM, below_a),
        ("largest_pore", _GRADE_A_PORE_MM, below_a),
        ("largest_pore", _GRADE_B_PORE_MM, below_b),
    ]
    with edit_dataset(product, label) as edit:
        _append_rules(edit, rules)
    return label


def _append_rules(edit: DatasetEdit, rules: Sequence[tuple[str, float, str]]) -> None:
    """Add each (feature, limit in mm, grade) of `rules` that the dataset does not have yet."""
    contents = edit.contents
    lines = old_lines = layout.read_list(contents.directory, layout.RULES_FILE)
    for feature, limit_mm, grade in rules:
        contents.get_grade_index(grade)
        if (line := format_rule(feature, limit_mm, grade)) not in lines:
            lines = [*lines, line]
            # This raises if there would be more rules than training accepts.
            parse_rules([line] * len(lines), layout.RULES_FILE, contents.grades, _FEATURES)
    if lines != old_lines:
        edit.write_list(layout.RULES_FILE, lines)


def set_pitch(product: WorkspaceProduct, typed_pitch_mm: str) -> Message:
    """Store the distance between the holes of the product's trays, or none for blank text."""
    label = Message("Set the pitch", id="product.pitch_set")
    with edit_dataset(product, label) as edit:
        lines = []
        if typed_pitch_mm.strip():
            diameter_um = edit.contents.dataset.read_diameter_um()
            lines = [f"{text_input.parse_pitch_um(typed_pitch_mm, diameter_um) / 1000:g}"]
        edit.write_list(layout.PITCH_FILE, lines)
    return label


def remove_rule(product: WorkspaceProduct, line: str) -> Message:
    label = Message("Removed a rule", id="rule.removed")
    with edit_dataset(product, label) as edit:
        rule_paths = {rule.path for rule in read_rules(edit.contents) if rule.line == line}
        if not rule_paths:
            raise concurrent_change_error()
        for path in rule_paths:
            remaining = (text for text in text_input.read_lines(path) if text != line)
            edit.transaction.write_file(path, encode_lines(remaining))
    return label


def create_initial_grades(
    product: WorkspaceProduct, names: Sequence[str], scores: Scores
) -> Message:
    """Create a product's first grades, and pseudo-label an equal number of pieces with each."""
    grades = normalize_grade_names(names)
    label = Message("Named the grades", id="grades.named")
    with edit_dataset(product, label) as edit:
        if edit.contents.grades:
            raise concurrent_change_error()
        _replace_grades(edit, {grade: [] for grade in grades})
        for grade in grades:
            edit.transaction.create_directory(edit.contents.get_grade_directory(grade))
        partitions = labeling.partition_evenly(
            labeling.rank_pieces(edit.contents, scores, None), len(grades)
        )
        label_by_threshold(edit, dict(zip(grades, partitions, strict=True)))
    return label


def label_unsorted_pieces(product: WorkspaceProduct, scores: Scores) -> Message:
    """Pseudo-label each unsorted piece with the grade between whose thresholds it lies."""
    label = Message("Sorted by the lines", id="samples.labeled_by_threshold")
    with edit_dataset(product, label) as edit:
        if not edit.contents.grades:
            raise InputRejectedError(Message("there are no grades yet; name them first"))
        partitions = labeling.partition_by_thresholds(edit.contents, scores)
        label_by_threshold(edit, dict(zip(edit.contents.grades, partitions, strict=True)))
    return label


def relabel_by_new_scores(product: WorkspaceProduct, scores: Scores) -> Message | None:
    """Redistribute the pseudo-labeled pieces by `scores`, keeping the size of each grade.

    Return None if no piece moved.
    """
    label = Message(
        "Sorted again, now that reference corks match the trays", id="samples.relabeled"
    )
    with edit_dataset(product, label) as edit:
        contents = edit.contents
        movable_names = edit.pseudo_labeled_names - edit.manually_labeled_names
        scores = {name: score for name, score in scores.items() if name in movable_names}
        old_order = [
            piece
            for grade in range(len(contents.grades))
            for piece in labeling.rank_pieces(contents, scores, grade)
        ]
        new_order = sorted(old_order, key=lambda piece: scores[piece.id])
        directories = list(map(contents.get_grade_directory, contents.grades))
        for old_piece, piece in zip(old_order, new_order, strict=True):
            if old_piece.grade is not None and old_piece.grade != piece.grade:
                edit.move_piece(piece, directories[old_piece.grade])
    return label if edit.transaction.steps else None


def rename_grade(product: WorkspaceProduct, grade: str, name: str) -> Message:
    with edit_dataset(product, Message("Renamed")) as edit:
        index, grades = edit.contents.get_grade_index(grade), list(edit.contents.grades)
        grades[index] = name
        new_names, old_names = normalize_grade_names(grades), edit.contents.grades
        edit.transaction.label = Message(
            "Renamed {name} to {grade}", id="grade.renamed", name=grade, grade=new_names[index]
        )
        _replace_grades(edit, {new: [old] for new, old in zip(new_names, old_names, strict=True)})
    return edit.transaction.label


def merge_grades(product: WorkspaceProduct, grade: str, into: str) -> Message:
    """Move the pieces and rules of `grade` to grade `into`, and remove `grade`."""
    label = Message("Merged {name} into {grade}", id="grade.merged", name=grade, grade=into)
    with edit_dataset(product, label) as edit:
        contents = edit.contents
        source_index, target_index = contents.get_grade_index(grade), contents.get_grade_index(into)
        if len(contents.grades) == MIN_GRADES or source_index == target_index:
            raise InputRejectedError(
                Message("a product needs 2 to 12 grades, each with its own name")
            )
        sources = {name: [name] for name in contents.grades if name != grade}
        _replace_grades(edit, sources | {into: [into, grade]})
    # A sample that was unsorted because its grade had been split may now have one grade again.
    refile_samples(product.root)
    return label


def split_grade(product: WorkspaceProduct, grade: str, poorer_name: str, scores: Scores) -> Message:
    """Split `grade` at its median score. The poorer half becomes grade `poorer_name`."""
    with edit_dataset(product, Message("Split")) as edit:
        contents = edit.contents
        index = contents.get_grade_index(grade)
        grades = normalize_grade_names(
            [*contents.grades[: index + 1], poorer_name, *contents.grades[index + 1 :]]
        )
        poorer_name = grades[index + 1]
        edit.transaction.label = Message(
            "Split {grade} from {name}", id="grade.split", name=grade, grade=poorer_name
        )
        old_names = *contents.grades[: index + 1], *contents.grades[index:]
        _replace_grades(edit, {new: [old] for new, old in zip(grades, old_names, strict=True)})
        halves = labeling.partition_evenly(labeling.rank_pieces(contents, scores, index), 2)
        label_by_threshold(edit, dict(zip((grade, poorer_name), halves, strict=True)))
        edit.manually_labeled_names -= {piece.name for half in halves for piece in half}
    return edit.transaction.label


def add_grade(product: WorkspaceProduct, name: str) -> Message:
    """Append an empty grade called `name`."""
    with edit_dataset(product, Message("Added")) as edit:
        grades = normalize_grade_names([*edit.contents.grades, name])
        edit.transaction.label = Message(
            "Added the grade {grade}", id="grade.added", grade=grades[-1]
        )
        _replace_grades(edit, {name: [name] for name in edit.contents.grades} | {grades[-1]: []})
        edit.transaction.create_directory(edit.contents.get_grade_directory(grades[-1]))
    return edit.transaction.label


def reorder_grades(
    product: WorkspaceProduct, grades: Sequence[str], previous: Sequence[str] | None = None
) -> Message:
    """Set the order to `grades`, unless another edit has changed it from `previous`."""
    label = Message("Changed the order of the grades", id="grades.reordered")
    with edit_dataset(product, label) as edit:
        current = list(edit.contents.grades)
        if sorted(grades) != sorted(current) or list(previous or current) != current:
            raise concurrent_change_error()
        _replace_grades(edit, {name: [name] for name in grades})
    return label


def follow_rig_change(
    product: WorkspaceProduct, before: ProductDefinition, after: ProductDefinition
) -> dict[str, str]:
    """Change the grades as a rig changed them, except those that the owner has changed here.

    `before` and `after` have canonical ids. The samples of a split grade stay in its best part, and
    its other parts are listed once they have samples. Return the new id of each grade by its old.
    """
    label = Message(
        "Renamed the grades of {product} as on the rig",
        id="grades.renamed_on_rig",
        product=product.name,
    )
    with edit_dataset(product, label) as edit:
        local = edit.contents.definition
        successors = {grade: _find_successor(grade, local, before, after) for grade in local.grades}
        grades = list(dict.fromkeys(successors.values()))
        if list(local.grades) == _sort_like(local.grades, before):
            grades = _sort_like(grades, after)
        if tuple(grades) != local.grades:
            names = [grade.name for grade in grades]
            if len(set(map(normalize_name, names))) < len(names):
                raise InputRejectedError(
                    Message("a product needs 2 to 12 grades, each with its own name")
                )
            for name in set(names) - set(local.grade_names):
                to_directory_name(name)
            _apply_definition(edit, replace(local, grades=tuple(grades)))
    return {grade.id: successor.id for grade, successor in successors.items()}


def _parse_rule_line(line: str, contents: DatasetContents) -> Rule | None:
    try:
        return parse_rules([line], "", contents.grades, _FEATURES)[0] if contents.grades else None
    except CorkError:
        return None


def _rename_grades_in_rules(edit: DatasetEdit, new_names: Mapping[str, str]) -> None:
    """Rewrite the rules whose grade is a key of `new_names`."""
    rule_lines = read_rules(edit.contents)

    def rewrite_line(source: RuleLine) -> str:
        if source.rule and (name := new_names.get(edit.contents.grades[source.rule.grade])):
            return format_rule(source.rule.feature, source.rule.limit / ONE, name)
        return source.line

    for path in {source.path for source in rule_lines if rewrite_line(source) != source.line}:
        lines = (rewrite_line(source) for source in rule_lines if source.path == path)
        edit.transaction.write_file(path, encode_lines(lines))


def _find_successor(
    grade: Grade, local: ProductDefinition, before: ProductDefinition, after: ProductDefinition
) -> Grade:
    """Return what `grade` of the dataset `local` becomes, which is `grade` if it is to stay."""
    old_grades = before.find_overlapping_grades(grade.id)
    if len(old_grades) != 1 or not (new_grades := after.find_overlapping_grades(old_grades[0].id)):
        return grade
    new_grade = new_grades[0]
    name = new_grade.name
    sources = before.find_overlapping_grades(new_grade.id)
    for source in sources:
        local_grades = local.find_overlapping_grades(source.id)
        if any(
            before.find_overlapping_grades(local_grade.id) != (source,)
            for local_grade in local_grades
        ):
            return grade
        if len(local_grades) > 1:
            return grade
        is_renamed_here = local_grades and normalize_name(local_grades[0].name) != normalize_name(
            source.name
        )
        if local_grades and (
            source.name == new_grade.name or (is_renamed_here and len(sources) == 1)
        ):
            name = local_grades[0].name
    if len(sources) == len(new_grades) == 1:
        return Grade(grade.id, name)
    # A grade that also holds corks from outside the rig's grade cannot take the rig's new id.
    local_sources = local.find_overlapping_grades(new_grade.id)
    source_id = merge_grade_ids(source.id for source in sources)
    is_contained = all(is_subset(local_grade.id, source_id) for local_grade in local_sources)
    if is_contained:
        return Grade(new_grade.id, name)
    if len(new_grades) > 1:
        return grade
    return Grade(
        merge_grade_ids([new_grade.id, *(local_grade.id for local_grade in local_sources)]), name
    )


def _sort_like(grades: Sequence[Grade], product: ProductDefinition) -> list[Grade]:
    """Return `grades` in the order of `product`. A grade that it lacks keeps its index."""
    ranks = {
        grade: product.grades.index(overlapping[0])
        for grade in grades
        if (overlapping := product.find_overlapping_grades(grade.id))
    }
    ordered = iter(sorted(ranks, key=ranks.__getitem__))
    return [next(ordered) if grade in ranks else grade for grade in grades]


def _replace_grades(edit: DatasetEdit, sources: Mapping[str, Sequence[str]]) -> None:
    """Replace the grades. `sources` maps each new name, best first, to its old names."""
    definition = edit.contents.definition
    ids = {grade.name: grade.id for grade in definition.grades}
    grades = [(name, [ids[old_name] for old_name in old]) for name, old in sources.items()]
    _apply_definition(edit, definition.with_grades(grades))


def _apply_definition(edit: DatasetEdit, definition: ProductDefinition) -> None:
    """Write `definition`, and move each grade's rules and pieces to the first that overlaps it."""
    contents = edit.contents
    new_names = {
        grade.name: definition.find_overlapping_grades(grade.id)[0].name
        for grade in contents.definition.grades
    }
    edit.write_definition(definition)
    _rename_grades_in_rules(edit, {old: new for old, new in new_names.items() if old != new})
    renames: dict[Path, Path] = {}
    for name in dict.fromkeys(new_names.values()):
        old_names = (old for old, new in new_names.items() if new == name)
        primary_name, *merged_names = sorted(old_names, key=lambda old: old != name)
        directories = contents.list_grade_directories(contents.grades.index(primary_name))
        target = contents.get_grade_directory(primary_name if directories else name)
        for index in map(contents.grades.index, merged_names):
            for piece in contents.pieces.values():
                if piece.grade == index:
                    edit.move_piece(piece, target)
            for directory in contents.list_grade_directories(index):
                edit.transaction.remove_directory_if_empty(directory)
        if primary_name != name:
            renames |= {path: path.with_name(escape_path_component(name)) for path in directories}
    # A name may pass from one grade to another, so all directories get temporary names first.
    if len(renames) > 1:
        staged = {path: path.with_name(f".renaming-{secrets.token_hex(4)}") for path in renames}
        for path, staged_path in staged.items():
            edit.transaction.move_path(path, staged_path)
        renames = {staged[path]: target for path, target in renames.items()}
    for path, target in renames.items():
        edit.transaction.move_path(path, target)
