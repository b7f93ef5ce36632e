import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickprep.trainer.objective import Target
from clickprep.trainer.run_settings import fitted_settings
from clickprep.trainer.scoring import Scores
from clickprep.trainer.settings import checked_settings
from clickprep_core.settings import find_preset
from feature_spec.yaml_file import load_yaml
from transcode.batch import Schema, Slot

pytestmark = pytest.mark.train

CRITEO = Schema.with_default_names(13, [100] * 26)
CLICK = Target("click")


@given(st.lists(st.tuples(st.booleans(), st.integers(-4, 4) | st.floats(-9, 9, width=32)), max_size=60))
def test_scores_agree_with_scikit_learn_ties_included(rows):
    from sklearn.metrics import log_loss, roc_auc_score

    clicked, logits = map(np.array, zip((True, 1), (False, 1), *rows, strict=True))
    scores = Scores.of(CLICK, clicked, logits.astype(np.float32))
    assert scores.auc == pytest.approx(roc_auc_score(clicked, logits), abs=1e-12)
    assert scores.log_loss == pytest.approx(log_loss(clicked, 1 / (1 + np.exp(-logits))))


@given(
    st.lists(st.tuples(st.booleans(), st.integers(-4, 4), st.sampled_from([0, 0.125, 1, 30])), max_size=60)
)
def test_weighted_scores_agree_with_scikit_learn(rows):
    from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score

    clicked, logits, weights = map(np.array, zip((True, 1, 0.25), (False, 1, 0.5), *rows, strict=True))
    scores = Scores.of(CLICK, clicked, np.float32(logits), np.float32(weights))
    assert scores.auc == pytest.approx(roc_auc_score(clicked, logits, sample_weight=weights))
    assert scores.log_loss == pytest.approx(
        log_loss(clicked, 1 / (1 + np.exp(-logits)), sample_weight=weights)
    )
    rmse = Scores.of(
        Target("number", False), np.float32(clicked), np.float32(logits), np.float32(weights)
    ).rmse
    assert rmse**2 == pytest.approx(mean_squared_error(clicked * 1.0, logits, sample_weight=weights))


def test_extreme_logits_stay_apart_and_one_class_has_no_auc():
    assert Scores.of(CLICK, np.array([False, True]), np.float32([200, 300])) == Scores(2, 1.0, 100.0)
    assert Scores.of(CLICK, np.array([True, True]), np.float32([0, 1])).auc is None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0.25, 0.5, 0.75, 1, 1, 0.5625, 0.25, 0.0625, 0, 0]),
        ({"warmup_factor": 1, "decay_end_lr": 0.6}, [0.625, 0.75, 0.875, 1, 1, 0.5625, 0.3, 0.3, 0.3, 0.3]),
        ({"warmup_steps": 0, "decay_steps": 0}, [1] * 10),
    ],
)
def test_the_schedule(changes, expected):
    from clickprep.trainer.loop import rate_multiplier

    given = {"lr": 2.0, "warmup_steps": 4, "decay_start_step": 5, "decay_steps": 4, **changes}
    settings = fitted_settings(given, CRITEO, 1000)
    assert [rate_multiplier(step, settings) for step in range(1, 11)] == pytest.approx(expected)


def test_defaults_grow_with_the_dataset():
    small, huge = (fitted_settings({}, CRITEO, rows) for rows in (8000, 4_195_197_692))
    assert (small.batch_size, small.epochs, small.patience, small.interaction_op) == (128, 3, 3, "cat")
    assert (huge.batch_size, huge.epochs, huge.patience, huge.interaction_op) == (65_536, 1, 0, "dot")
    assert huge.decay_start_step + huge.decay_steps == 64_014 + 1
    assert [fitted_settings({"lr": lr}, CRITEO, 8000).optimizer for lr in (0.01, 24)] == ["adam", "sgd"]


def test_the_nvidia_preset_builds_nvidias_model():
    from clickprep.trainer.model import Dlrm, ModelLayout

    settings = fitted_settings(
        checked_settings(load_yaml(find_preset("training", "nvidia"))), CRITEO, 4 * 10**9
    )
    assert (settings.batch_size, settings.lr, settings.embedding_lr, settings.optimizer) == (
        65_536,
        24,
        24,
        "sgd",
    )
    model = Dlrm(CRITEO, settings, ModelLayout.of(CRITEO, (Target("label"),)))
    shapes = [tuple(weights.shape) for weights in model.mlp_parameters() if weights.ndim == 2]
    assert shapes == [
        (1024, 480),
        (1024, 1024),
        (512, 1024),
        (256, 512),
        (1, 256),
        (512, 13),
        (256, 512),
        (128, 256),
    ]
    assert not model.top[0].weight[:, -1].any()
    assert 0.099 < model.embeddings.tables[0].abs().max() <= 0.1


def test_the_dot_interaction_takes_the_lower_triangle_row_by_row():
    import torch

    from clickprep.trainer.model import DotInteraction

    vectors = torch.tensor([[[1.0, 2], [3, 4], [5, 6], [0, 1]]])
    assert DotInteraction(4, 2)(vectors).tolist() == [[1, 2, 11, 17, 39, 2, 4, 6]]
    assert DotInteraction(4, 0)(vectors).tolist() == [[11, 17, 39, 2, 4, 6, 0, 0]]


def test_bags_are_summed_ids_are_hashed_and_gradients_are_sparse():
    import torch

    from clickprep.trainer.batches import Bag, TorchBatch
    from clickprep.trainer.model import Embeddings, ModelLayout

    schema = Schema(("label",), (), (Slot("bag", 9, 0, 2), Slot("one", 3)))
    settings = fitted_settings({"max_table_size": 4, "hash_indices": True}, schema, 2)
    embeddings = Embeddings(schema, settings, ModelLayout.of(schema, ()))
    bag = Bag(torch.tensor([1, 6]), torch.tensor([0, 2, 2]))
    pooled, looked_up = embeddings(TorchBatch(None, torch.tensor([[2], [0]]), (bag,), None))
    first, second = embeddings.tables
    assert (len(first), len(second)) == (4, 3)
    assert torch.equal(pooled, torch.stack([first[1] + first[2], torch.zeros(16)]))
    assert torch.equal(looked_up, second[[2, 0]])
    (pooled + looked_up).sum().backward()
    assert embeddings.weight.grad.coalesce().indices().tolist() == [[1, 2, 4 + 0, 4 + 2]]


def test_id_0_is_padding_only_in_lists_of_a_fixed_length_and_a_vocabulary_has_one_table():
    import torch

    from clickprep.trainer.batches import Bag, TorchBatch
    from clickprep.trainer.model import Embeddings, ModelLayout

    slots = (
        Slot("padded", 9, 3, 3, "items"),
        Slot("ragged", 9, 0, 3, "items"),
        Slot("item", 9, vocabulary="items"),
    )
    schema = Schema(("label",), (), slots)
    settings = fitted_settings({"max_table_size": 4, "hash_indices": True}, schema, 2)
    embeddings = Embeddings(schema, settings, ModelLayout.of(schema, ()))
    bag = Bag(torch.tensor([1, 8, 0, 0, 0, 0]), torch.tensor([0, 3, 6]))
    padded, ragged, item = embeddings(TorchBatch(None, torch.tensor([[1], [0]]), (bag, bag), None))
    (table,) = embeddings.tables
    torch.testing.assert_close(padded, torch.stack([table[1] + table[0], torch.zeros(16)]))
    torch.testing.assert_close(ragged, torch.stack([table[1] + 2 * table[0], 3 * table[0]]))
    assert torch.equal(item, table[[1, 0]])
