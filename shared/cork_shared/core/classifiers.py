"""Integer classifiers. Each maps an input vector to a grade index and a raw Q16 confidence."""

from cork_shared.core.fixed_point import ONE, clamp, divide_rounded, exp_negative, logistic
from cork_shared.core.serialization import Reader, Writer, make_damage_error

TYPE_CHECKING = False


WEIGHT_BITS = 40


class OrdinalClassifier:
    """A proportional-odds model: one linear score, in Q16 logits, split into grades by thresholds.

    A higher score is a poorer grade. `weights` have `WEIGHT_BITS` fraction bits.
    """

    def __init__(self, means: "list[int]", weights: "list[int]", thresholds: "list[int]") -> None:
        self.means = means
        self.weights = weights
        self.thresholds = thresholds

    def compute_contributions(self, vector: "list[int]") -> "list[int]":
        """Return what each input adds to the score, relative to the mean piece, in Q16 logits."""
        return [
            ((value - mean) * weight) >> WEIGHT_BITS
            for value, mean, weight in zip(vector, self.means, self.weights)
        ]

    def classify(self, vector: "list[int]") -> "tuple[int, int]":
        """Return the grade and its Q16 probability."""
        score = sum(self.compute_contributions(vector))
        grade = sum(1 for threshold in self.thresholds if score >= threshold)
        upper_cdf = (
            logistic(self.thresholds[grade] - score) if grade < len(self.thresholds) else ONE
        )
        lower_cdf = logistic(self.thresholds[grade - 1] - score) if grade else 0
        return grade, upper_cdf - lower_cdf

    def write(self, writer: Writer) -> None:
        writer.write_integers(self.means + self.weights + self.thresholds)

    @staticmethod
    def read(reader: Reader, input_size: int, grade_count: int) -> "OrdinalClassifier":
        means, weights = reader.read_integers(input_size), reader.read_integers(input_size)
        thresholds = reader.read_integers(grade_count - 1)
        if thresholds != sorted(thresholds):
            raise make_damage_error("its grades are out of order")
        return OrdinalClassifier(means, weights, thresholds)


MAX_PROTOTYPES = 64


def compute_squared_distance(vector: "list[int]", center: "list[int]", weights: "list[int]") -> int:
    """Return the weighted squared Euclidean distance.

    Only its order matters, so no root is taken.
    """
    total = 0
    for value, center_value, weight in zip(vector, center, weights):
        total += (value - center_value) * (value - center_value) * weight
    return total


class PrototypeClassifier:
    """Nearest prototype. Its `weights` express each of the 2D paper's distances, and k-means."""

    def __init__(
        self, grades: "list[int]", centers: "list[list[int]]", weights: "list[list[int]]"
    ) -> None:
        self.grades = grades
        self.centers = centers
        self.weights = weights

    def classify(self, vector: "list[int]") -> "tuple[int, int]":
        """Return the nearest prototype's grade, and its Q16 relative margin over other grades."""
        ranked = sorted(
            (compute_squared_distance(vector, center, weights), grade)
            for grade, center, weights in zip(self.grades, self.centers, self.weights)
        )
        min_distance, grade = ranked[0]
        for other_distance, other_grade in ranked:
            if other_grade != grade:
                return grade, ONE * (other_distance - min_distance) // max(
                    1, other_distance + min_distance
                )
        return grade, 0

    def write(self, writer: Writer) -> None:
        writer.write_integer(len(self.grades))
        writer.write_integers(self.grades)
        for row in self.centers + self.weights:
            writer.write_integers(row)

    @staticmethod
    def read(reader: Reader, input_size: int, grade_count: int) -> "PrototypeClassifier":
        grades = reader.read_integers(reader.read_integer(1, MAX_PROTOTYPES), 0, grade_count - 1)
        centers = [reader.read_integers(input_size) for _ in grades]
        return PrototypeClassifier(
            grades, centers, [reader.read_integers(input_size, 0) for _ in grades]
        )


MAX_KNN_SAMPLES = 512
PUBLISHED_NEIGHBOR_COUNT = 20


class KnnClassifier:
    """k nearest neighbors under a weighted Euclidean distance."""

    def __init__(
        self,
        neighbor_count: int,
        weights: "list[int]",
        grades: "list[int]",
        samples: "list[list[int]]",
    ) -> None:
        self.neighbor_count = neighbor_count
        self.weights = weights
        self.grades = grades
        self.samples = samples

    def classify(self, vector: "list[int]") -> "tuple[int, int]":
        """Return the grade and its Q16 fraction of the votes. The nearest sample breaks a tie."""
        ranked = sorted(
            (compute_squared_distance(vector, sample, self.weights), grade)
            for grade, sample in zip(self.grades, self.samples)
        )
        votes = [grade for _, grade in ranked[: self.neighbor_count]]
        counts = [votes.count(grade) for grade in votes]
        return votes[counts.index(max(counts))], ONE * max(counts) // self.neighbor_count

    def write(self, writer: Writer) -> None:
        writer.write_integers([len(self.grades), self.neighbor_count])
        for row in [self.weights, self.grades] + self.samples:
            writer.write_integers(row)

    @staticmethod
    def read(reader: Reader, input_size: int, grade_count: int) -> "KnnClassifier":
        count = reader.read_integer(1, MAX_KNN_SAMPLES)
        voters = reader.read_integer(1, count)
        weights = reader.read_integers(input_size, 0)
        grades = reader.read_integers(count, 0, grade_count - 1)
        return KnnClassifier(
            voters, weights, grades, [reader.read_integers(input_size) for _ in grades]
        )


if TYPE_CHECKING:
    from collections.abc import Callable

    Runner = Callable[[list[int]], list[int]]

INT8_MIN, INT8_MAX = -128, 127
MAX_HIDDEN_UNITS = 64
# With the hidden layer's zero point at the int8 minimum, the clamp is also its ReLU.
HIDDEN_ZERO_POINT = INT8_MIN


class DenseLayer:
    """A fully connected int8 layer. `divisor` requantizes its accumulators."""

    def __init__(self, weights: "list[list[int]]", biases: "list[int]", divisor: int) -> None:
        self.weights = weights
        self.biases = biases
        self.divisor = divisor

    def forward(
        self, values: "list[int]", input_zero_point: int, output_zero_point: int
    ) -> "list[int]":
        outputs = []
        for row, total in zip(self.weights, self.biases):
            for weight, value in zip(row, values):
                total += weight * (value - input_zero_point)
            scaled = divide_rounded(total, self.divisor) + output_zero_point
            outputs.append(clamp(scaled, INT8_MIN, INT8_MAX))
        return outputs

    def write(self, writer: Writer) -> None:
        writer.write_integers([len(self.biases), self.divisor])
        for row in self.weights + [self.biases]:
            writer.write_integers(row)

    @staticmethod
    def read(reader: Reader, input_size: int, min_units: int, max_units: int) -> "DenseLayer":
        unit_count = reader.read_integer(min_units, max_units)
        divisor = reader.read_integer(1)
        weights = [reader.read_integers(input_size, -INT8_MAX, INT8_MAX) for _ in range(unit_count)]
        return DenseLayer(weights, reader.read_integers(unit_count), divisor)


class NeuralClassifier:
    """A two-layer int8 neural network. This code defines its result, which TFLite must match."""

    def __init__(
        self,
        means: "list[int]",
        input_scales: "list[int]",
        layers: "tuple[DenseLayer, DenseLayer]",
        logit_scale: int,
        tflite: bytes,
        runner: "Runner | None" = None,
    ) -> None:
        self.means = means
        self.input_scales = input_scales
        self.layers = layers
        self.logit_scale = logit_scale
        self.tflite = tflite
        self.run = runner or self.forward

    def with_runner(self, runner: "Runner") -> "NeuralClassifier":
        return NeuralClassifier(
            self.means, self.input_scales, self.layers, self.logit_scale, self.tflite, runner
        )

    def quantize(self, vector: "list[int]") -> "list[int]":
        return [
            clamp(divide_rounded(value - mean, scale), INT8_MIN, INT8_MAX)
            for value, mean, scale in zip(vector, self.means, self.input_scales)
        ]

    def forward(self, inputs: "list[int]") -> "list[int]":
        hidden, output = self.layers
        return output.forward(hidden.forward(inputs, 0, HIDDEN_ZERO_POINT), HIDDEN_ZERO_POINT, 0)

    def classify(self, vector: "list[int]") -> "tuple[int, int]":
        """Return the grade with the highest logit, and its Q16 softmax probability."""
        logits = self.run(self.quantize(vector))
        max_logit = max(logits)
        total = sum(exp_negative((max_logit - logit) * self.logit_scale) for logit in logits)
        return logits.index(max_logit), ONE * ONE // total

    def write(self, writer: Writer) -> None:
        writer.write_integers(self.means + self.input_scales)
        for layer in self.layers:
            layer.write(writer)
        writer.write_integer(self.logit_scale)
        writer.write_bytes(self.tflite)

    @staticmethod
    def read(reader: Reader, input_size: int, grade_count: int) -> "NeuralClassifier":
        centres, steps = reader.read_integers(input_size), reader.read_integers(input_size, 1)
        hidden = DenseLayer.read(reader, input_size, 1, MAX_HIDDEN_UNITS)
        output = DenseLayer.read(reader, len(hidden.biases), grade_count, grade_count)
        return NeuralClassifier(
            centres, steps, (hidden, output), reader.read_integer(0), reader.read_bytes()
        )
