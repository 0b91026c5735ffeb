"""Self-test vectors: outputs from training that each machine reproduces before it grades."""

from cork_shared.core.classifiers import NeuralClassifier
from cork_shared.core.errors import ModelError
from cork_shared.core.predictor import Predictor
from cork_shared.core.serialization import Reader, Writer

MAX_TEST_VECTORS = 32
_MAX_OUTPUTS = 64


def make_mismatch_error(component: str, expected: object, actual: object) -> ModelError:
    return ModelError(
        f"the model fails its known answers: {component} gave {expected} in training"
        + f" and {actual} here; install the same version of Corkgrade on laptop and rig"
    )


def compute_outputs(predictor: Predictor, heads: "list[dict[str, int]]") -> "list[int]":
    """Return the grade, the confidence and `is_confident`, then a neural classifier's logits."""
    prediction = predictor.predict(heads)
    outputs = [prediction.grade, prediction.confidence, int(prediction.is_confident)]
    network = predictor.classifier
    if isinstance(network, NeuralClassifier):
        outputs += network.run(network.quantize(predictor.inputs.vectorize(heads)))
    return outputs


class SelfTestVectors:
    def __init__(
        self,
        pieces: "list[tuple[list[dict[str, int]], list[int]]]",
        test_card: "tuple[list[int], dict[str, int]] | None",
    ) -> None:
        # The features of each piece's two heads, and the expected `compute_outputs`.
        self.pieces = pieces
        # The test card's circle and features. Models for scans have none.
        self.test_card = test_card

    def verify(self, predictor: Predictor) -> None:
        """Raise `ModelError` unless `predictor` reproduces every stored output exactly."""
        for heads, expected in self.pieces:
            actual = compute_outputs(predictor, heads)
            if actual != expected:
                raise make_mismatch_error("the classifier", expected, actual)

    def write(self, writer: Writer, features: "list[str]") -> None:
        writer.write_integer(len(self.pieces))
        for heads, expected in self.pieces:
            for head in heads:
                writer.write_integers([head[name] for name in features])
            writer.write_integers([len(expected)] + expected)
        writer.write_integer(int(self.test_card is not None))
        if self.test_card is not None:
            circle, values = self.test_card
            writer.write_integers(circle + [values[name] for name in features])

    @staticmethod
    def read(reader: Reader, features: "list[str]") -> "SelfTestVectors":
        def read_head() -> "dict[str, int]":
            return dict(zip(features, reader.read_integers(len(features))))

        pieces = [
            ([read_head(), read_head()], reader.read_integers(reader.read_integer(0, _MAX_OUTPUTS)))
            for _ in range(reader.read_integer(1, MAX_TEST_VECTORS))
        ]
        card = (reader.read_integers(3), read_head()) if reader.read_integer(0, 1) else None
        return SelfTestVectors(pieces, card)
