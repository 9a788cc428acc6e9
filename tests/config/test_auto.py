"""What `auto` stands for under `train`."""

import pytest

from textmill.config.auto import ModelSize, choose
from textmill.config.schema import Train
from textmill.tasks.loading import load_config

MINILM = ModelSize(width=384, layers=6)


def chosen(size=MINILM, rows=900, labels=77, **train):
    return choose(Train(**train), size, rows, labels)


@pytest.mark.parametrize(
    ("config", "rate"),
    [
        ({"model_type": "bert", "hidden_size": 384, "num_hidden_layers": 6}, 1.5e-4),
        ({"model_type": "distilbert", "dim": 768, "n_layers": 6}, 7.6e-5),
        ({"model_type": "roberta", "hidden_size": 1024, "num_hidden_layers": 24}, 1.4e-5),
        ({"model_type": "gpt2", "n_embd": 768, "n_layer": 12}, 3.8e-5),
        ({"model_type": "bart", "d_model": 768, "encoder_layers": 6}, 7.6e-5),
        ({"model_type": "mt5", "d_model": 512, "num_layers": 8}, 3.4e-4),
        ({"text_config": {"hidden_size": 4096, "num_hidden_layers": 32}}, 1e-5),
        ({"hidden_size": 32, "num_hidden_layers": 2}, 5e-4),
        ({"hidden_size": [64, 128]}, 5e-5),
    ],
)
def test_the_rate_falls_with_the_models_size(config, rate):
    assert chosen(ModelSize.of(config), labels=0).learning_rate == rate


@pytest.mark.parametrize(
    ("rows", "labels", "epochs"),
    [(10, 2, 20), (900, 77, 20), (900, 2, 12), (4500, 77, 6), (50_000, 77, 3), (300_000, 2, 2), (5_000_000, 2, 1)],
)
def test_small_data_and_many_labels_get_more_epochs(rows, labels, epochs):
    assert chosen(rows=rows, labels=labels).epochs == epochs


def test_from_5000_rows_it_costs_at_most_two_and_a_half_times_three_epochs():
    left_to_train_on = 4000
    assert chosen(rows=left_to_train_on, labels=2000).epochs <= 7.5


def test_many_epochs_are_evaluated_seven_times_unless_the_config_counts_them():
    assert (chosen().eval_epochs, chosen().patience) == (3, 3)
    assert (chosen(patience=5).eval_epochs, chosen(patience=5).patience) == (1, 5)
    assert chosen(patience=None).patience is None
    assert chosen(eval_steps=5).patience is None


@pytest.mark.parametrize("length", [{"epochs": 12}, {"max_steps": 500}])
def test_a_rate_and_a_length_leave_nothing_to_choose(length):
    choice = chosen(learning_rate=2e-5, **length)
    assert (choice.learning_rate, choice.epochs) == (2e-5, length.get("epochs"))
    assert (choice.head_learning_rate, choice.layer_decay, choice.patience, choice.eval_epochs) == (None, 1, None, 1)


def test_only_an_auto_rate_gives_a_head_a_faster_one():
    assert chosen().head_learning_rate == 1.2e-2
    assert chosen(labels=0).head_learning_rate is None
    assert chosen(learning_rate=1e-4).head_learning_rate is None
    assert chosen(learning_rate=1e-4, head_learning_rate=1e-3).head_learning_rate == 1e-3


@pytest.mark.parametrize(("layers", "rate", "decay"), [(6, 2.4e-4, 0.79), (12, 1.2e-4, 0.89), (24, 6.1e-5, 0.94)])
def test_with_labels_the_rate_falls_to_a_quarter_at_the_embeddings(layers, rate, decay):
    choice = chosen(ModelSize(width=384, layers=layers))
    assert (choice.learning_rate, choice.layer_decay) == (rate, decay)


def test_without_a_layer_decay_the_rate_is_the_layers_mean():
    for choice in (chosen(labels=0), chosen(layer_decay=1)):
        assert (choice.learning_rate, choice.layer_decay) == (1.5e-4, 1)


def test_auto_leaves_a_gpt_from_scratch_its_own_recipe():
    train = load_config("a.txt", ["task=causal-lm", "train.learning_rate=auto", "train.epochs=auto"]).train
    assert (train.learning_rate, train.max_steps) == (1e-3, 2500)


def test_layers_that_share_their_weights_share_their_rate():
    albert = ModelSize.of({"hidden_size": 768, "num_hidden_layers": 12, "num_hidden_groups": 1})
    assert (chosen(albert).layer_decay, chosen(albert).learning_rate) == (1, 3.8e-5)
