"""Explanations: which features a model depends on, and why a piece got its grade."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from cork_host.training.rule_parser import DEFECT_PATTERNS
from cork_shared.core.classifiers import OrdinalClassifier
from cork_shared.core.fixed_point import ONE, format_decimal
from cork_shared.core.inputs import GAP, FeatureConfig, InputColumn
from cork_shared.core.message import Message
from cork_shared.core.model import InputStatistics, Model
from cork_shared.core.rules import find_strictest_rule
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.i18n import load_language
from cork_shared.scene import PieceResult

# A feature is "mostly" responsible above the first Q16 importance, and omitted below the second.
_MAJOR_IMPORTANCE, _MIN_IMPORTANCE = ONE // 2, ONE // 10
# A feature is attributed to one head if that head has this fraction of its importance.
_MIN_SINGLE_HEAD_FRACTION = 0.6


def rank_inputs(model: Model) -> list[tuple[InputColumn, InputStatistics]]:
    """Return the classifier's inputs by falling importance. Format 1 models have none."""
    pairs = zip(model.predictor.inputs.columns, model.profile.input_statistics, strict=False)
    return sorted(pairs, key=lambda pair: -pair[1].importance)


def describe_feature_importance(model: Model) -> list[Message]:
    """Return a message for each important feature, by falling importance.

    The list is empty if `model` is at the baseline, or is of format 1.
    """
    features = FEATURE_SETS[model.feature_config.feature_set]
    importances: dict[str, Counter[str]] = defaultdict(Counter)
    names_by_trait: dict[str, str] = {}
    for column, statistics in rank_inputs(model):
        # Features of one trait are pooled under the name of the most important.
        name = names_by_trait.setdefault(
            features.get_feature(column.feature).canonical_name, column.feature
        )
        importances[name][column.aggregation] += statistics.importance
    messages: list[Message] = []
    for feature, by_aggregation in sorted(importances.items(), key=lambda item: -item[1].total()):
        total = by_aggregation.total()
        if model.at_baseline or total < (_MIN_IMPORTANCE if messages else 1):
            break
        ((aggregation, top_importance),) = by_aggregation.most_common(1)
        describe = _describe_major_feature if total > _MAJOR_IMPORTANCE else _describe_minor_feature
        messages.append(
            describe(
                feature,
                aggregation if top_importance > _MIN_SINGLE_HEAD_FRACTION * total else "mean",
            )
        )
    return messages


def _describe_major_feature(feature: str, aggregation: str) -> Message:
    if aggregation == "worst":
        return Message(
            "mostly {feature}, on the worse head", id="importance.major_worse_head", feature=feature
        )
    if aggregation == "best":
        return Message(
            "mostly {feature}, on the better head",
            id="importance.major_better_head",
            feature=feature,
        )
    return Message(
        "mostly {feature}, on both heads", id="importance.major_both_heads", feature=feature
    )


def _describe_minor_feature(feature: str, aggregation: str) -> Message:
    if aggregation == "worst":
        return Message(
            "partly {feature}, on the worse head", id="importance.minor_worse_head", feature=feature
        )
    if aggregation == "best":
        return Message(
            "partly {feature}, on the better head",
            id="importance.minor_better_head",
            feature=feature,
        )
    return Message(
        "partly {feature}, on both heads", id="importance.minor_both_heads", feature=feature
    )


Heads = list[dict[str, int]]

MAX_REASONS = 3
# A reason is listed if its excess is at least this fraction of the largest excess.
_MIN_RELATIVE_EXCESS = 0.3
_BEST_GRADE = Message("this is the best grade, so nothing holds the piece back")
_AT_BASELINE = Message("this model is no better than guessing, so it has no true reasons")
_AT_THE_POOR_END = Message("that is within the usual range, but at its poor end")
_AT_THE_GOOD_END = Message("that is within the usual range, but at its good end")
_BETTER_THAN_USUAL = Message("no single measurement makes the piece better than its filed grade")
_COUNT_UNITS = ("pores", "passes")
# A rule measures these defects without their brown edge. A table shows only the rule's value.
_RULE_EQUIVALENTS = {"pore_width": "largest_pore", "longest_channel": "longest_crack"}
_NOTHING_STANDS_OUT = Message("no single measurement holds the piece back")


@dataclass(frozen=True)
class GradeExplanation:
    messages: list[Message]
    # The grade that the messages compare the piece with, or None in the best grade.
    compared_grade: int | None


@dataclass(frozen=True)
class MeasurementRow:
    feature: str
    unit: str
    # One for each head, rounded as the explanation's messages round it.
    values: list[str]
    is_cited: bool


def explain_grade(
    model: Model, heads: Heads, result_reason: Message | None = None, label: int | None = None
) -> GradeExplanation:
    """Return why the piece with the Q16 features `heads` did not get the grade index `label`.

    If `label` is None or the predicted grade, return why it missed the next better grade.
    `result_reason`, or else the prediction's reason, comes first.
    """
    predictor = model.predictor
    prediction, imputed_heads = predictor.predict(heads), predictor.inputs.impute_color(heads)
    grade = prediction.grade - 1 if label in (None, prediction.grade) else label
    assert grade is not None
    messages = [result_reason or prediction.reason]
    if grade < 0:
        messages.append(_BEST_GRADE if not messages[0] else None)
    elif grade > prediction.grade:
        messages += _describe_advantages(model, imputed_heads, grade) or [_BETTER_THAN_USUAL]
    else:
        if rule := find_strictest_rule(predictor.rules, heads, grade):
            messages.append(rule.describe_violation(heads, model.grades))
        if prediction.grade_before_rules > grade:
            shortfalls = _describe_shortfalls(model, imputed_heads, grade)
            messages += shortfalls or ([] if any(messages) else [_NOTHING_STANDS_OUT])
    unique_messages = list(dict.fromkeys(filter(None, messages)))
    return GradeExplanation(unique_messages, grade if grade >= 0 else None)


def format_grade_reasons(model: Model, result: PieceResult) -> list[str]:
    """Return `explain_grade` as English lines, for the command line."""
    reasons = explain_grade(model, [head.values for head in result.heads], result.reason)
    return list(map(load_language("en").format_message, reasons.messages))


def list_measurements(
    feature_config: FeatureConfig, heads: Heads, messages: Iterable[Message] = ()
) -> list[MeasurementRow]:
    """Return the features that `messages` cite, then those that a sorter or a rule would name."""
    features = FEATURE_SETS[feature_config.feature_set]
    cited = [str(message.values["feature"]) for message in messages if "feature" in message.values]
    displayed = features.displayed_features or features.base_features
    names = (*cited, *(_RULE_EQUIVALENTS.get(name, name) for name in displayed), *DEFECT_PATTERNS)
    units = {name: features.get_feature(name).unit for name in names if name in heads[0]}
    return [
        MeasurementRow(name, unit, [_format_value(h[name], unit) for h in heads], name in cited)
        for name, unit in units.items()
    ]


def _describe_advantages(model: Model, heads: Heads, grade: int) -> list[Message]:
    """Describe the inputs in which the piece is most clearly better than a typical `grade`."""
    if model.at_baseline:
        return [_AT_BASELINE]
    margins = [(-_compute_excess(*pair, heads, grade), pair) for pair in rank_inputs(model)]
    margins.sort(key=lambda entry: -entry[0])
    min_margin = _MIN_RELATIVE_EXCESS * max([0, *(margin for margin, _ in margins)])
    inputs = [pair for margin, pair in margins if margin > min_margin]
    better_inputs = [
        (column, statistics)
        for column, statistics in inputs
        if _aggregate_linear(column, heads) < statistics.grade_percentiles[grade][0]
    ]
    messages = _describe_inputs(model, better_inputs or inputs, heads, grade)
    return [*messages, _AT_THE_GOOD_END] if inputs and not better_inputs else messages


def _describe_inputs(
    model: Model, inputs: Iterable[tuple[InputColumn, InputStatistics]], heads: Heads, grade: int
) -> list[Message]:
    """Compare the first of `inputs` of each trait with its range in `grade`."""
    features = FEATURE_SETS[model.feature_config.feature_set]
    messages_by_trait: dict[str, Message] = {}
    for column, statistics in inputs:
        message = _describe_against_range(model, column, statistics, heads, grade)
        messages_by_trait.setdefault(features.get_feature(column.feature).canonical_name, message)
    return list(messages_by_trait.values())[:MAX_REASONS]


def _describe_shortfalls(model: Model, heads: Heads, better_grade: int) -> list[Message]:
    if model.at_baseline:
        return [_AT_BASELINE]
    if not model.profile.input_statistics:
        return [_describe_without_ranges(model, heads)]
    excesses = [(_compute_excess(*pair, heads, better_grade), pair) for pair in rank_inputs(model)]
    excesses.sort(key=lambda entry: -entry[0])
    min_excess = max(_MIN_RELATIVE_EXCESS * excesses[0][0], 0)
    adverse_inputs = [pair for excess, pair in excesses if excess > min_excess]
    out_of_range_inputs = [
        (column, statistics)
        for column, statistics in adverse_inputs
        if _aggregate_linear(column, heads) > statistics.grade_percentiles[better_grade][-1]
    ]
    messages = _describe_inputs(model, out_of_range_inputs or adverse_inputs, heads, better_grade)
    return [*messages, _AT_THE_POOR_END] if adverse_inputs and not out_of_range_inputs else messages


def _aggregate_linear(column: InputColumn, heads: Heads) -> int:
    """Return the input's Q16 value in the feature's own unit, with no square root."""
    return InputColumn(column.feature, False, column.aggregation).aggregate(heads)


def _compute_excess(
    column: InputColumn, statistics: InputStatistics, heads: Heads, grade: int
) -> float:
    """Return what the input adds to the score, relative to the median piece of `grade`."""
    typical = column.aggregate([{column.feature: statistics.grade_percentiles[grade][1]}])
    return statistics.importance * (column.aggregate(heads) - typical) / statistics.std


def _describe_against_range(
    model: Model, column: InputColumn, statistics: InputStatistics, heads: Heads, grade: int
) -> Message:
    values = [head[column.feature] for head in heads]
    size = _aggregate_linear(column, heads)
    low, _, high = statistics.grade_percentiles[grade]
    message_values = _make_message_values(model, column.feature, values)
    for name, value in ("size", size), ("low", low), ("high", high):
        message_values[name] = _format_value(value, str(message_values["unit"]))
    message_values |= {"grade": model.grades[grade]}
    if column.aggregation == "mean":
        return Message(
            "{feature} is {first} and {second} {unit} on the two heads, {size} on average; "
            "grade {grade} usually has {low} to {high} {unit}",
            id=None,
            **message_values,
        )
    message_values["head"] = values.index(size) + 1
    if column.aggregation == "best":
        return Message(
            "{feature} is {size} {unit} even on head {head}, the better one; "
            "grade {grade} usually has {low} to {high} {unit}",
            id=None,
            **message_values,
        )
    return Message(
        "{feature} is {size} {unit} on head {head}, the worse one; "
        "grade {grade} usually has {low} to {high} {unit}",
        id=None,
        **message_values,
    )


def _describe_without_ranges(model: Model, heads: Heads) -> Message:
    """Describe the most adverse input of a format 1 model, which has no percentiles.

    Such a model may have negative weights, and an input with one is never given as a reason.
    """
    inputs, classifier = model.predictor.inputs, model.predictor.classifier
    feature = inputs.columns[0].feature
    if isinstance(classifier, OrdinalClassifier):
        contributions = zip(
            classifier.compute_contributions(inputs.vectorize(heads)),
            classifier.weights,
            strict=True,
        )
        adverse_features = {
            column.feature: contribution
            for column, (contribution, weight) in zip(inputs.columns, contributions, strict=True)
            if min(contribution, weight) > 0 and column.aggregation != GAP
        }
        feature = max(adverse_features, key=adverse_features.__getitem__, default=feature)
    return Message(
        "{feature} is {first} and {second} {unit} on the two heads; "
        "train the model again to see what is usual for each grade",
        id=None,
        **_make_message_values(model, feature, [head[feature] for head in heads]),
    )


def _make_message_values(model: Model, feature: str, values: list[int]) -> dict[str, str | int]:
    unit = FEATURE_SETS[model.feature_config.feature_set].get_feature(feature).unit
    first, second = _format_value(values[0], unit), _format_value(values[-1], unit)
    return {"feature": feature, "unit": unit, "first": first, "second": second}


def _format_value(value: int, unit: str) -> str:
    if unit in _COUNT_UNITS:
        return str((max(value, 0) + ONE // 2) // ONE)
    return format_decimal(max(value, 0), 2 if 0 < value < ONE // 2 else 1)
