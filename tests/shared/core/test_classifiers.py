"""Each integer classifier against an independent float reference."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier
from tflite import BuiltinOperator, TensorType
from tflite import Model as TfliteModel

from cork_host.training.fit import TrainingConfig, fit_predictor
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import InputColumn, InputVectorizer
from tests.support.feature_tables import make_feature_table

TRAIN_TABLE, TEST_TABLE = make_feature_table(40), make_feature_table(40, seed=1)


def fit_with(table=TRAIN_TABLE, **options):
    config = TrainingConfig(**options)
    return fit_predictor(config, table)


def get_float_features(table):
    return table.values[:, :, :4].mean(axis=1) / ONE


@pytest.mark.parametrize(
    ("method", "power"), [("simple", 0), ("modified-scaled", 1), ("scaled", 2)]
)
def test_prototype_classifier_matches_paper_formulas(method, power):
    groups = [get_float_features(TRAIN_TABLE)[TRAIN_TABLE.labels == grade] for grade in range(7)]
    distances = [
        (
            (get_float_features(TEST_TABLE) - group.mean(axis=0)) ** 2 / group.std(axis=0) ** power
        ).sum(axis=1)
        for group in groups
    ]
    assert (TEST_TABLE.predict(fit_with(method=method))[0] == np.argmin(distances, axis=0)).all()


def test_prefilter_demotes_piece_with_hole():
    heads = TEST_TABLE.get_heads(0)
    holed = [heads[0], heads[1] | {"hole_area": ONE}]
    assert fit_with(method="prefilter").predict(heads).grade <= 1
    assert fit_with(method="simple").predict(holed).grade <= 1
    prediction = fit_with(method="prefilter").predict(holed)
    assert (prediction.grade, prediction.is_confident) == (4, True)
    assert "hole_area is 1.0 %, and over 0.05 %" in str(prediction.reason)


@pytest.mark.parametrize("neighbor_count", [1, 20])
def test_knn_matches_scikit_learn(neighbor_count):
    scale = np.sqrt(get_float_features(TRAIN_TABLE).std(axis=0))
    reference = KNeighborsClassifier(neighbor_count).fit(
        get_float_features(TRAIN_TABLE) / scale, TRAIN_TABLE.labels
    )
    votes = reference.predict_proba(get_float_features(TEST_TABLE) / scale)
    actual = TEST_TABLE.predict(fit_with(method="knn", neighbor_count=neighbor_count))[0]
    assert (votes[np.arange(len(TEST_TABLE)), actual] == votes.max(axis=1)).all()


def test_knn_keeps_stratified_subsample_of_512():
    stored_grades = fit_with(make_feature_table(200, grade_count=4), method="knn").classifier.grades
    assert np.bincount(stored_grades).tolist() == [128] * 4


def test_kmeans_assigns_majority_grade_to_cluster():
    scale = np.sqrt(get_float_features(TRAIN_TABLE).std(axis=0))
    reference = KMeans(7, n_init=3, random_state=0, tol=0).fit(
        get_float_features(TRAIN_TABLE) / scale
    )
    cluster_grades = [
        np.bincount(TRAIN_TABLE.labels[reference.labels_ == cluster]).argmax()
        for cluster in range(7)
    ]
    expected = np.take(cluster_grades, reference.predict(get_float_features(TEST_TABLE) / scale))
    assert (TEST_TABLE.predict(fit_with(method="kmeans"))[0] == expected).mean() > 0.98


@pytest.mark.parametrize("grades", [2, 7, 12])
def test_neural_classifier_learns_every_grade(grades):
    train_table, test_table = make_feature_table(30, grades), make_feature_table(30, grades, seed=1)
    predicted = test_table.predict(fit_with(train_table, method="neural"))[0]
    assert set(predicted) == set(range(grades))
    assert (predicted == test_table.labels).mean() > 0.7


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
@pytest.mark.parametrize("grades", [2, 7])
def test_neural_classifier_matches_every_tflite_kernel(resolver, grades):
    network = fit_with(make_feature_table(20, grades), method="neural").classifier
    interpreter = Interpreter(
        model_content=network.tflite, experimental_op_resolver_type=OpResolverType[resolver]
    )
    interpreter.allocate_tensors()
    (input_details,), (output_details,) = (
        interpreter.get_input_details(),
        interpreter.get_output_details(),
    )
    rng = np.random.default_rng(0)
    for inputs in np.vstack([rng.integers(-128, 128, (1500, 4)), rng.integers(-40, 40, (1500, 4))]):
        interpreter.set_tensor(input_details["index"], inputs[None].astype(np.int8))
        interpreter.invoke()
        assert interpreter.get_tensor(output_details["index"])[0].tolist() == network.forward(
            inputs.tolist()
        )


def test_tflite_file_parses_with_official_schema():
    network = fit_with(method="neural").classifier
    model = TfliteModel.GetRootAs(network.tflite)
    graph = model.Subgraphs(0)
    assert model.OperatorCodes(0).BuiltinCode() == BuiltinOperator.FULLY_CONNECTED
    weights = graph.Tensors(graph.Operators(0).Inputs(1))
    assert weights.Type() == TensorType.INT8
    stored = model.Buffers(weights.Buffer()).DataAsNumpy().view(np.int8)
    assert stored.reshape(weights.ShapeAsNumpy()).tolist() == network.layers[0].weights


@pytest.mark.parametrize(
    ("aggregation", "vector"), [("mean", [4, 6]), ("best", [2, 3]), ("worst", [6, 9])]
)
def test_vectorizer_aggregates_heads_per_feature(aggregation, vector):
    heads = [{"area": 2, "size": 9}, {"area": 6, "size": 3}]
    assert (
        InputVectorizer(
            [InputColumn(name, False, aggregation) for name in ("area", "size")], {}
        ).vectorize(heads)
        == vector
    )


@pytest.mark.parametrize("method", ["scaled", "knn", "kmeans", "neural", "ordinal"])
def test_classifier_tolerates_constant_feature(method):
    def zero_last_features(table):
        return replace(table, values=table.values * [1, 1, 1, 0, 0])

    predicted = zero_last_features(TEST_TABLE).predict(
        fit_with(zero_last_features(TRAIN_TABLE), method=method)
    )[0]
    assert (abs(predicted - TEST_TABLE.labels) <= 1).mean() > 0.95
