"""Which features are extracted from a head, and how they become a classifier's input vector."""

from cork_shared.core.fixed_point import fixed_sqrt
from cork_shared.core.serialization import Reader, Writer

STOPPER_DIAMETER_UM = 24_000
MIN_DIAMETER_UM, MAX_DIAMETER_UM = 5_000, 100_000
PUBLISHED_DEFECT_THRESHOLD = 69


class FeatureConfig:
    """Feature extraction settings. A model stores them, so the rig measures as training did.

    `defect_threshold` is the 8-bit gray level that separates defects in the published features.
    """

    def __init__(
        self,
        feature_set: str,
        diameter_um: int = STOPPER_DIAMETER_UM,
        defect_threshold: int = PUBLISHED_DEFECT_THRESHOLD,
    ) -> None:
        self.feature_set = feature_set
        self.diameter_um = diameter_um
        self.defect_threshold = defect_threshold


AGGREGATIONS = ("mean", "best", "worst")
# The difference between the heads. Only models of format 1 were trained on it.
GAP = "gap"
MAX_FEATURES = 128
MAX_INPUTS = 2 * MAX_FEATURES
HAS_COLOR = "has_colour"


class InputColumn:
    """One classifier input: a feature aggregated over the heads.

    The best head has the lower value.
    """

    def __init__(self, feature: str, use_sqrt: bool, aggregation: str) -> None:
        self.feature = feature
        self.use_sqrt = use_sqrt
        self.aggregation = aggregation

    def aggregate(self, heads: "list[dict[str, int]]") -> int:
        values = [head[self.feature] for head in heads]
        low, high = min(values), max(values)
        if self.use_sqrt:
            low, high = fixed_sqrt(low), fixed_sqrt(high)
        if self.aggregation == "mean":
            return (low + high) >> 1
        if self.aggregation == GAP:
            return high - low
        return low if self.aggregation == "best" else high


class InputVectorizer:
    """Builds the input vector. A grayscale head takes `color_defaults` for its color features."""

    def __init__(self, columns: "list[InputColumn]", color_defaults: "dict[str, int]") -> None:
        self.columns = columns
        self.color_defaults = color_defaults
        self.size = len(columns)

    def list_features(self) -> "list[str]":
        names = [column.feature for column in self.columns]
        return names + ([HAS_COLOR] if self.color_defaults else [])

    def impute_color(self, heads: "list[dict[str, int]]") -> "list[dict[str, int]]":
        if not self.color_defaults:
            return heads
        return [head if head[HAS_COLOR] else head | self.color_defaults for head in heads]

    def vectorize(self, heads: "list[dict[str, int]]") -> "list[int]":
        """Return one Q16 value for each of `columns`, from the Q16 features of `heads`."""
        heads = self.impute_color(heads)
        return [column.aggregate(heads) for column in self.columns]

    def write(self, writer: Writer) -> None:
        writer.write_integer(self.size)
        for column in self.columns:
            writer.write_string(column.feature)
            writer.write_integer(int(column.use_sqrt))
            writer.write_string(column.aggregation)
        # MicroPython's dictionaries keep no order.
        color_features = sorted(self.color_defaults)
        writer.write_strings(color_features)
        writer.write_integers([self.color_defaults[name] for name in color_features])

    @staticmethod
    def read(reader: Reader, version: int) -> "InputVectorizer":
        columns = _read_format_1_columns(reader) if version == 1 else _read_columns(reader)
        color_features = reader.read_strings(0, MAX_FEATURES)
        return InputVectorizer(
            columns, dict(zip(color_features, reader.read_integers(len(color_features))))
        )


def _read_aggregation(reader: Reader) -> str:
    return reader.read_choice(AGGREGATIONS + (GAP,), "way to combine heads")


def _read_columns(reader: Reader) -> "list[InputColumn]":
    count = reader.read_integer(1, MAX_INPUTS)
    return [
        InputColumn(reader.read_string(), reader.read_integer(0, 1) == 1, _read_aggregation(reader))
        for _ in range(count)
    ]


def _read_format_1_columns(reader: Reader) -> "list[InputColumn]":
    """Format 1 has one aggregation for all features, optionally followed by their gaps."""
    names = reader.read_strings(1, MAX_FEATURES)
    sqrt_flags = reader.read_integers(len(names), 0, 1)
    aggregations = [_read_aggregation(reader)] + [GAP] * reader.read_integer(0, 1)
    return [
        InputColumn(name, flag == 1, aggregation)
        for aggregation in aggregations
        for name, flag in zip(names, sqrt_flags)
    ]
