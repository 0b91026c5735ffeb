"""Training of the neural classifier, its int8 quantization and its export to TFLite."""

import warnings
from collections.abc import Sequence

import flatbuffers
import numpy as np
from numpy.typing import ArrayLike

from cork_host.dataset.feature_table import Integers
from cork_host.training.numeric import Floats, compute_std, round_to_int
from cork_shared.core.classifiers import (
    HIDDEN_ZERO_POINT,
    INT8_MAX,
    INT8_MIN,
    DenseLayer,
    NeuralClassifier,
)
from cork_shared.core.fixed_point import ONE
from cork_shared.core.serialization import INT64_MAX

_SCHEMA_VERSION = 3
_TENSOR_TYPES = {"<i4": 2, "i1": 9}
_FULLY_CONNECTED, _FULLY_CONNECTED_OPTIONS, _INT8_OPERATOR_VERSION = 9, 8, 4
_BUFFER_ALIGNMENT = 16
# Only the ratios of scales matter to the integers. Powers of two keep them exact in float32.
_INPUT_SCALE, _WEIGHT_SCALE = 2.0**-5, 2.0**-7


class _TfliteBuilder:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.tensors: list[int] = []
        # By convention buffer 0 is empty, and marks tensors that hold no constants.
        self.buffers = [self.add_table({})]

    def add_table(
        self,
        references: dict[int, int],
        words: dict[int, int] | None = None,
        codes: dict[int, int] | None = None,
    ) -> int:
        """Return a table's offset. By slot, it has object offsets, 32-bit words and byte codes."""
        words, codes = words or {}, codes or {}
        self.builder.StartObject(max([*references, *words, *codes], default=-1) + 1)
        for slot, reference in references.items():
            self.builder.PrependUOffsetTRelativeSlot(slot, reference, 0)
        for slot, word in words.items():
            self.builder.PrependUint32Slot(slot, word, 0)
        for slot, code in codes.items():
            self.builder.PrependUint8Slot(slot, code, 0)
        return int(self.builder.EndObject())

    def add_number_vector(self, values: ArrayLike, dtype: str = "<i4") -> int:
        return int(self.builder.CreateNumpyVector(np.array(values, dtype)))

    def add_table_vector(self, references: Sequence[int]) -> int:
        self.builder.StartVector(4, len(references), 4)
        for reference in reversed(references):
            self.builder.PrependUOffsetTRelative(reference)
        return int(self.builder.EndVector())

    def add_activation(self, name: str, size: int, scale: float, zero_point: int) -> int:
        return self._add_tensor(name, (1, size), "i1", scale, zero_point, buffer=0)

    def add_constant(self, name: str, values: ArrayLike, dtype: str, scale: float) -> int:
        array = np.array(values, dtype)
        self.builder.Prep(_BUFFER_ALIGNMENT, array.nbytes)
        self.buffers.append(self.add_table({0: self.builder.CreateByteVector(array.tobytes())}))
        return self._add_tensor(name, array.shape, dtype, scale, 0, len(self.buffers) - 1)

    def _add_tensor(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        scale: float,
        zero_point: int,
        buffer: int,
    ) -> int:
        quantization = self.add_table(
            {
                2: self.add_number_vector([scale], "<f4"),
                3: self.add_number_vector([zero_point], "<i8"),
            }
        )
        references = {
            0: self.add_number_vector(shape),
            3: self.builder.CreateString(name),
            4: quantization,
        }
        self.tensors.append(self.add_table(references, {2: buffer}, {1: _TENSOR_TYPES[dtype]}))
        return len(self.tensors) - 1


def encode_tflite(layers: tuple[DenseLayer, DenseLayer]) -> bytes:
    """Return a TFLite flatbuffer whose int8 outputs equal those of `layers` exactly."""
    file = _TfliteBuilder()
    scale = _INPUT_SCALE
    features = last_tensor = file.add_activation("features", len(layers[0].weights[0]), scale, 0)
    operators = []
    for name, zero_point, layer in zip(
        ("hidden", "grades"), (HIDDEN_ZERO_POINT, 0), layers, strict=True
    ):
        sum_scale = scale * _WEIGHT_SCALE
        scale = sum_scale * layer.divisor
        weights = file.add_constant(f"{name}/weights", layer.weights, "i1", _WEIGHT_SCALE)
        biases = file.add_constant(f"{name}/biases", layer.biases, "<i4", sum_scale)
        operands = file.add_number_vector([last_tensor, weights, biases])
        last_tensor = file.add_activation(name, len(layer.biases), scale, zero_point)
        references = {1: operands, 2: file.add_number_vector([last_tensor]), 4: file.add_table({})}
        operators.append(file.add_table(references, codes={3: _FULLY_CONNECTED_OPTIONS}))

    graph = file.add_table(
        {
            0: file.add_table_vector(file.tensors),
            1: file.add_number_vector([features]),
            2: file.add_number_vector([last_tensor]),
            3: file.add_table_vector(operators),
        }
    )
    code = file.add_table(
        {}, {2: _INT8_OPERATOR_VERSION, 3: _FULLY_CONNECTED}, {0: _FULLY_CONNECTED}
    )
    parts = {
        1: file.add_table_vector([code]),
        2: file.add_table_vector([graph]),
        4: file.add_table_vector(file.buffers),
    }
    file.builder.Finish(file.add_table(parts, {0: _SCHEMA_VERSION}), b"TFL3")
    return bytes(file.builder.Output())


HIDDEN_UNITS = 8
STEPS_PER_SIGMA = 24
_WEIGHT_DECAY = 2.0
_MAX_WEIGHT = 126
# The output range relative to that of the training set.
_HEADROOM = 1.25
_UNSEEN_GRADE_LOGIT = -20.0


def fit_network(vectors: Integers, labels: Integers, grade_count: int) -> NeuralClassifier:
    """Return the int8 network fitted to the Q16 `vectors`, of shape (pieces, inputs)."""
    means = round_to_int(vectors.mean(axis=0))
    input_scales = round_to_int(np.clip(compute_std(vectors) / STEPS_PER_SIGMA, 1, INT64_MAX / 2))
    inputs = np.clip((vectors - means) / input_scales, INT8_MIN, INT8_MAX) / STEPS_PER_SIGMA
    (hidden_weights, hidden_biases), (output_weights, output_biases) = _train_float_network(
        inputs, labels, grade_count
    )

    hidden = np.maximum(0, inputs @ hidden_weights + hidden_biases)
    hidden_layer, hidden_scale = _quantize_layer(
        hidden_weights, hidden_biases, 1 / STEPS_PER_SIGMA, hidden.max() / (INT8_MAX - INT8_MIN)
    )
    # Only the winning logits must fit; the losers may clip at the bottom.
    max_logit = np.abs((hidden @ output_weights + output_biases).max(axis=1)).max()
    output_layer, logit_scale = _quantize_layer(
        output_weights, output_biases, hidden_scale, max_logit / INT8_MAX
    )
    layers = hidden_layer, output_layer
    return NeuralClassifier(
        means.tolist(),
        input_scales.tolist(),
        layers,
        round(logit_scale * ONE),
        encode_tflite(layers),
    )


def _train_float_network(
    inputs: Floats, labels: Integers, grade_count: int
) -> list[tuple[Floats, Floats]]:
    """Return each layer's weights and biases, with one output per grade.

    The paper encodes the grade in three binary outputs, which is why its network did not converge.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    network = MLPClassifier(
        (HIDDEN_UNITS,), solver="lbfgs", alpha=_WEIGHT_DECAY, max_iter=100, random_state=0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        network.fit(inputs, labels)
    weights, biases = network.coefs_[1], network.intercepts_[1]
    if len(network.classes_) == 2:
        weights, biases = np.hstack([-weights, weights]) / 2, np.hstack([-biases, biases]) / 2
    output_weights = np.zeros((HIDDEN_UNITS, grade_count))
    output_biases = np.full(grade_count, _UNSEEN_GRADE_LOGIT)
    output_weights[:, network.classes_], output_biases[network.classes_] = weights, biases
    return [(network.coefs_[0], network.intercepts_[0]), (output_weights, output_biases)]


def _quantize_layer(
    weights: Floats, biases: Floats, input_scale: float, min_output_scale: float
) -> tuple[DenseLayer, float]:
    """Return the int8 layer and the scale of its output.

    TFLite's kernels round in three different ways. They all agree when no sum can fall near a tie,
    so weights are even, biases are odd, and the divisor is a multiple of 4 but no power of two.
    """
    weight_scale = max(float(np.abs(weights).max()), 0.01) / _MAX_WEIGHT
    accumulator_scale = input_scale * weight_scale
    divisor = 4 * max(3, int(np.ceil(_HEADROOM * min_output_scale / accumulator_scale / 4)))
    if divisor & (divisor - 1) == 0:
        divisor += 4
    even_weights = 2 * round_to_int(weights.T / weight_scale / 2)
    odd_biases = 2 * round_to_int((biases / accumulator_scale - 1) / 2) + 1
    return DenseLayer(
        even_weights.tolist(), odd_biases.tolist(), divisor
    ), accumulator_scale * divisor
