"""The networks that also predict their feature columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import blendr
from blendr import models
from blendr.data.target import Target, Task
from blendr.features.fold_data import FoldData
from blendr.models._nn.self_supervised import MASK_FRACTION, AutoregressiveNetwork, MaskedNetwork
from blendr.models.self_supervised_net import NETWORK_CLASSES
from tests.models.helpers import Fold, predict

TRAIN_COUNT = 1500
COLUMN_WEIGHT = 2.0
ROW_INDICES = np.arange(60)
every_objective = pytest.mark.parametrize("objective", NETWORK_CLASSES)


def create_fold():
    """Return a fold with a number, a rating, a category, and a high-cardinality column that drives the rating."""
    rng, row_count = np.random.default_rng(0), TRAIN_COUNT + 100
    shops = rng.integers(30, size=row_count)
    frame = pd.DataFrame(
        {
            "number": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
            "rating": shops % 4,
            "color": rng.choice(["red", "green", "blue"], row_count),
            "shop": pd.Series(shops).map("shop {}".format),
        }
    )
    frame.loc[row_count - 1, "color"] = "unseen"
    return Fold(frame, Target(Task("regression"), rng.normal(size=(TRAIN_COUNT, 1))))


def create_network(network_class):
    data = create_fold().build_data()[0].features.source
    rng = np.random.default_rng(0)
    network = network_class(data, [16, 16, 4, 1], COLUMN_WEIGHT, roughness=1, dropout=0, weight_decay=0, rng=rng)
    return network, network.layout.encode(data)


def train_on_columns(network, inputs, step_count):
    rng = np.random.default_rng(1)
    for _ in range(step_count):
        row_indices = rng.integers(TRAIN_COUNT, size=64)
        network.backward(inputs, row_indices, np.zeros_like(network.forward(inputs, row_indices)))
        network.update_parameters(0.01, 0)


def compute_cell_losses(network, inputs, row_indices):
    """Return the log loss of each row and column, and the mask of the cells that are predicted."""
    network.rng = np.random.default_rng(2)  # the same cells are masked in every call
    network.forward(inputs, row_indices)
    classes = network.classes
    column_scores = np.split(network.compute_class_scores().astype(float), classes.bounds[1:-1], axis=1)
    losses = np.column_stack(
        [
            -special.log_softmax(scores, axis=1)[np.arange(len(scores)), codes]
            for scores, codes in zip(column_scores, classes.codes[row_indices].T, strict=True)
        ]
    )
    is_masked = isinstance(network, MaskedNetwork)
    return losses, network.cell_mask[:, : losses.shape[1]] if is_masked else np.ones(losses.shape, dtype=bool)


@every_objective
def test_gradients_of_the_column_loss_match_finite_differences(objective):
    network, inputs = create_network(NETWORK_CLASSES[objective])
    train_on_columns(network, inputs, 10)

    def compute_loss():
        losses, mask = compute_cell_losses(network, inputs, ROW_INDICES)
        return COLUMN_WEIGHT * (losses * mask).mean() / (MASK_FRACTION if objective == "masked" else 1)

    compute_loss()
    network.backward(inputs, ROW_INDICES, np.zeros((len(ROW_INDICES), 1), dtype=np.float32))
    for optimizer in (network.optimizer, network.head):
        for parameters, gradient in zip(optimizer.parameters, optimizer.gradients, strict=True):
            perturbation, losses = 0.003 * np.sign(gradient), []
            for step in (1, -2):
                parameters += step * perturbation
                losses.append(compute_loss())
            parameters += perturbation
            assert (losses[0] - losses[1]) / 2 == pytest.approx((gradient * perturbation).sum(), rel=0.03, abs=1e-7)


@every_objective
def test_a_dependent_column_is_learned_and_an_independent_one_cannot_be(objective):
    network, inputs = create_network(NETWORK_CLASSES[objective])
    train_on_columns(network, inputs, 400)
    losses, mask = compute_cell_losses(network, inputs, np.arange(TRAIN_COUNT))
    mean_losses = dict(zip(network.classes.names, np.average(losses, axis=0, weights=mask), strict=True))
    assert mean_losses.keys() == {"number", "rating", "color"}
    assert mean_losses["rating"] < 0.5 * np.log(4)
    assert mean_losses["color"] > 0.9 * np.log(3)
    assert mean_losses["number"] > 0.9 * np.log(12)


def test_the_last_column_of_the_order_affects_the_target_and_no_column():
    network, inputs = create_network(AutoregressiveNetwork)
    train_on_columns(network, inputs, 20)
    data = create_fold().build_data()[0].features.source
    name = network.classes.names[network.column_degrees.argmax()]
    changed_frame = data.frame.assign(**{name: data.frame[name].to_numpy()[::-1]})
    outputs = []
    for frame in (data.frame, changed_frame):
        inputs = network.layout.encode(FoldData(frame, data.preprocessor))
        outputs.append((network.forward(inputs, ROW_INDICES), network.compute_class_scores()))
    assert not np.allclose(outputs[0][0], outputs[1][0], atol=1e-4)
    np.testing.assert_allclose(outputs[0][1], outputs[1][1], atol=1e-5)


@every_objective
def test_a_table_without_a_column_to_predict_is_fitted(objective):
    fold = create_fold()
    fold.target.y[:, 0] = fold.frame.rating[:TRAIN_COUNT]
    expected, fold.frame = fold.frame.rating[TRAIN_COUNT:], fold.frame[["shop"]]
    predictions = predict(models.SelfSupervisedNet(layers=[16, 8], objective=objective), fold)
    assert np.corrcoef(predictions[:, 0], expected)[0, 1] > 0.95


def test_pseudo_labelled_rows_are_trained_on(workspace):
    ws, model = workspace(), models.SelfSupervisedNet(layers=[16, 8], epochs=20)
    plain, pseudo_labelled = ws.train("plain", model), ws.train("pseudo", model, pseudo_labels=1.0)
    assert pseudo_labelled.score == pytest.approx(plain.score, abs=0.05)
    assert not np.array_equal(plain.oof, pseudo_labelled.oof)


@pytest.mark.parametrize("params", [{"objective": "mask"}, {"layers": [8]}, {"column_weight": -1}], ids=str)
def test_invalid_parameters_are_refused(params):
    with pytest.raises(blendr.InputError, match=next(iter(params))):
        models.SelfSupervisedNet(**params).check()
