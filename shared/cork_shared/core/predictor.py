"""From a piece's features to its grade: classifier, rules, calibration and abstention."""

from cork_shared.core.classifiers import (
    KnnClassifier,
    NeuralClassifier,
    OrdinalClassifier,
    PrototypeClassifier,
)
from cork_shared.core.fixed_point import ONE, clamp
from cork_shared.core.inputs import InputVectorizer
from cork_shared.core.message import Message
from cork_shared.core.rules import MAX_RULES, OutlierLimits, Rule, find_strictest_rule
from cork_shared.core.serialization import Reader, Writer

TYPE_CHECKING = False


CURVE_SEGMENTS = 16


class ConfidenceCalibration:
    """A piecewise linear `curve` over evenly spaced knots, and the abstention threshold, in Q16."""

    def __init__(self, curve: "list[int]", min_confidence: int) -> None:
        self.curve = curve
        self.min_confidence = min_confidence

    def calibrate(self, raw_confidence: int) -> int:
        """Return the Q16 probability that a grade with this Q16 `raw_confidence` is correct."""
        segment, offset = divmod(clamp(raw_confidence, 0, ONE - 1) * CURVE_SEGMENTS, ONE)
        low, high = self.curve[segment], self.curve[segment + 1]
        return low + (high - low) * offset // ONE

    def write(self, writer: Writer) -> None:
        writer.write_integers(self.curve + [self.min_confidence])

    @staticmethod
    def read(reader: Reader) -> "ConfidenceCalibration":
        return ConfidenceCalibration(
            reader.read_integers(CURVE_SEGMENTS + 1, 0, ONE), reader.read_integer(0, ONE)
        )


if TYPE_CHECKING:
    from cork_shared.core.classifiers import Runner

    Classifier = PrototypeClassifier | KnnClassifier | NeuralClassifier | OrdinalClassifier

MIN_GRADES, MAX_GRADES = 2, 12
METHODS = (
    "simple",
    "scaled",
    "modified-scaled",
    "prefilter",
    "knn",
    "kmeans",
    "neural",
    "ordinal",
)


class Prediction:
    """A piece's grade index, where 0 is the best grade, and its calibrated Q16 confidence."""

    def __init__(self, grade: int, confidence: int) -> None:
        self.grade = grade
        self.confidence = confidence
        # The model's own grade, and the user's rule that then lowered it, if any.
        self.grade_before_rules = grade
        self.rule: Rule | None = None
        self.is_confident = True
        # True if the only reason to abstain is that the piece is near a grade boundary.
        self.is_ambiguous = False
        self.reason: Message | None = None


class Predictor:
    """A classifier with its input transform, calibration, rules and outlier limits."""

    def __init__(
        self,
        grades: "list[str]",
        method: str,
        inputs: InputVectorizer,
        classifier: "Classifier",
        calibration: ConfidenceCalibration,
        outlier_limits: OutlierLimits,
        rules: "list[Rule]",
        learned_rules: "list[Rule]",
    ) -> None:
        self.grades = grades
        self.method = method
        self.inputs = inputs
        self.classifier = classifier
        self.calibration = calibration
        self.outlier_limits = outlier_limits
        self.rules = rules
        # Unlike the user's `rules`, these are part of the model's prediction and can be wrong.
        self.learned_rules = learned_rules

    def list_features(self) -> "list[str]":
        """Return the sorted names of the features that each head must have."""
        rule_features = [rule.feature for rule in self.rules + self.learned_rules]
        return sorted(
            set(self.inputs.list_features() + self.outlier_limits.list_features() + rule_features)
        )

    def with_runner(self, runner: "Runner") -> "Predictor":
        """Return this predictor with its neural network, if any, executed by `runner`."""
        if not isinstance(self.classifier, NeuralClassifier):
            return self
        network = self.classifier.with_runner(runner)
        return Predictor(
            self.grades,
            self.method,
            self.inputs,
            network,
            self.calibration,
            self.outlier_limits,
            self.rules,
            self.learned_rules,
        )

    def predict(self, heads: "list[dict[str, int]]") -> Prediction:
        """Return the prediction for one piece. `heads` has each head's Q16 features by name."""
        grade, raw_confidence = self.classifier.classify(self.inputs.vectorize(heads))
        if learned_rule := find_strictest_rule(self.learned_rules, heads, grade):
            grade, raw_confidence = learned_rule.grade, ONE // 2
        prediction = Prediction(grade, self.calibration.calibrate(raw_confidence))
        prediction.rule = find_strictest_rule(self.rules, heads, grade)
        if applied_rule := prediction.rule or learned_rule:
            prediction.grade, prediction.reason = (
                applied_rule.grade,
                applied_rule.describe_violation(heads, self.grades),
            )
        self._apply_abstention(prediction, heads)
        return prediction

    def _apply_abstention(self, prediction: Prediction, heads: "list[dict[str, int]]") -> None:
        grade = prediction.grade
        if outlier_reason := self.outlier_limits.get_abstain_reason(
            self.inputs.impute_color(heads), grade, self.grades[grade]
        ):
            prediction.is_confident, prediction.reason = False, outlier_reason
            # The calibration holds only within the training distribution.
            prediction.confidence = min(prediction.confidence, ONE // len(self.grades))
        elif prediction.confidence < self.calibration.min_confidence:
            prediction.is_confident, prediction.is_ambiguous = False, True
            prediction.reason = Message("too close to another grade to call", id="piece.close_call")

    def write(self, writer: Writer) -> None:
        writer.write_strings(self.grades)
        writer.write_string(self.method)
        for part in self.inputs, self.classifier, self.calibration, self.outlier_limits:
            part.write(writer)
        for rules in self.rules, self.learned_rules:
            writer.write_integer(len(rules))
            for rule in rules:
                rule.write(writer)

    @staticmethod
    def read(reader: Reader, version: int) -> "Predictor":
        grades = reader.read_strings(MIN_GRADES, MAX_GRADES)
        method = reader.read_choice(METHODS, "method")
        inputs = InputVectorizer.read(reader, version)
        classifier = _read_classifier(reader, method, inputs.size, len(grades))
        confidence = ConfidenceCalibration.read(reader)
        guards = OutlierLimits.read(reader, len(grades))
        rules = _read_rules(reader, len(grades))
        ceilings = _read_rules(reader, len(grades)) if version > 1 else []
        return Predictor(grades, method, inputs, classifier, confidence, guards, rules, ceilings)


def _read_rules(reader: Reader, grade_count: int) -> "list[Rule]":
    return [Rule.read(reader, grade_count) for _ in range(reader.read_integer(0, MAX_RULES))]


def _read_classifier(
    reader: Reader, method: str, input_size: int, grade_count: int
) -> "Classifier":
    if method == "ordinal":
        return OrdinalClassifier.read(reader, input_size, grade_count)
    if method == "neural":
        return NeuralClassifier.read(reader, input_size, grade_count)
    if method == "knn":
        return KnnClassifier.read(reader, input_size, grade_count)
    return PrototypeClassifier.read(reader, input_size, grade_count)
