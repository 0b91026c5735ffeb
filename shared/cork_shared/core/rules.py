"""Checks after classification: rules that cap a grade, and limits that make the model abstain."""

from cork_shared.core.fixed_point import ONE, format_decimal
from cork_shared.core.inputs import MAX_FEATURES
from cork_shared.core.message import Message
from cork_shared.core.serialization import Reader, Writer


class OutlierLimits:
    """The limits of the training distribution. A piece beyond them goes to manual review."""

    def __init__(
        self,
        feature_ranges: "list[tuple[str, list[int]]]",
        defect_limits: "list[tuple[str, list[int]]]",
    ) -> None:
        # Each feature's name, with its minimum and maximum Q16 value on cork.
        self.feature_ranges = feature_ranges
        # Each defect feature's name, with its maximum Q16 size in each grade.
        self.defect_limits = defect_limits

    def list_features(self) -> "list[str]":
        return [name for name, _ in self.feature_ranges + self.defect_limits]

    def get_abstain_reason(
        self, heads: "list[dict[str, int]]", grade: int, grade_name: str
    ) -> "Message | None":
        """Return why `heads` are an outlier for the grade index `grade`, or None."""
        for feature, (low, high) in self.feature_ranges:
            if any(not low <= head[feature] <= high for head in heads):
                return Message(
                    "unlike any cork that was taught ({feature})",
                    id="piece.outlier",
                    feature=feature,
                )
        for feature, limits in self.defect_limits:
            size = max(head[feature] for head in heads)
            if size > limits[grade]:
                return Message(
                    "{feature} is {size} mm, well beyond anything taught for grade {grade}",
                    id="piece.oversized_defect",
                    feature=feature,
                    size=format_decimal(size),
                    grade=grade_name,
                )
        return None

    def write(self, writer: Writer) -> None:
        for group in self.feature_ranges, self.defect_limits:
            writer.write_integer(len(group))
            for name, limits in group:
                writer.write_string(name)
                writer.write_integers(limits)

    @staticmethod
    def read(reader: Reader, grade_count: int) -> "OutlierLimits":
        def read_group(width: int) -> "list[tuple[str, list[int]]]":
            count = reader.read_integer(0, MAX_FEATURES)
            return [(reader.read_string(), reader.read_integers(width)) for _ in range(count)]

        return OutlierLimits(read_group(2), read_group(grade_count))


MAX_RULES = 64


class Rule:
    """If `feature` exceeds the Q16 `limit` on either head, the piece is at best grade `grade`."""

    def __init__(self, feature: str, unit: str, limit: int, grade: int) -> None:
        self.feature = feature
        self.unit = unit
        self.limit = limit
        self.grade = grade

    def applies_to(self, heads: "list[dict[str, int]]") -> bool:
        return any(head[self.feature] > self.limit for head in heads)

    def describe(self, grades: "list[str]") -> Message:
        return Message(
            "{feature} over {limit} {unit} is at best grade {grade}",
            id="rule.limit",
            feature=self.feature,
            limit=self._format_limit(),
            unit=self.unit,
            grade=grades[self.grade],
        )

    def describe_violation(self, heads: "list[dict[str, int]]", grades: "list[str]") -> Message:
        """Return why the rule applies to `heads`, with the measured size."""
        size = max(head[self.feature] for head in heads)
        # Rounding must not show a size that is no larger than the limit.
        decimals = 2 if size < self.limit + ONE // 10 else 1
        return Message(
            "{feature} is {size} {unit}, and over {limit} {unit} is at best grade {grade}",
            id="rule.limit_exceeded",
            feature=self.feature,
            size=format_decimal(max(size, self.limit + ONE // 100), decimals),
            limit=self._format_limit(),
            unit=self.unit,
            grade=grades[self.grade],
        )

    def _format_limit(self) -> str:
        text = format_decimal(self.limit, 2)
        return text[:-1] if text.endswith("0") else text

    def write(self, writer: Writer) -> None:
        writer.write_string(self.feature)
        writer.write_string(self.unit)
        writer.write_integers([self.limit, self.grade])

    @staticmethod
    def read(reader: Reader, grade_count: int) -> "Rule":
        feature, unit = reader.read_string(), reader.read_string()
        return Rule(feature, unit, reader.read_integer(0), reader.read_integer(0, grade_count - 1))


def find_strictest_rule(
    rules: "list[Rule]", heads: "list[dict[str, int]]", grade: int
) -> "Rule | None":
    """Return the applicable rule with the poorest grade below `grade`, or None."""
    strictest = None
    for rule in rules:
        if rule.grade > grade and rule.applies_to(heads):
            strictest, grade = rule, rule.grade
    return strictest
