import gc
import itertools

import numpy as np
import pytest
import torch

from textmill.tasks import get_task
from textmill.tasks.tagging.tags import best_spans
from textmill.training.scoring import score_test_rows

TASK = get_task("intent-slot")


@pytest.fixture(autouse=True)
def _quick_trainer():
    gc.freeze()  # the Trainer collects garbage as it starts


def feature(token, **weights):
    return {"tokenIdx": token, "features": weights}


def mixed_rows(bench):
    return [
        bench.row("music", "[genre jazz]", doc_weight=3, features=[feature(0, a=0.5, b=2)]),
        bench.row("travel", "please " * 20 + "visit [city new york]?", word_weight=0.25),
        bench.row("music", "play", context="visit oslo"),
        bench.row("travel", "visit [city oslo] now now now", doc_weight=0, features=[feature(1, b=1)]),
    ]


WEIGHTS = {"doc_weight": 0.2, "word_weight": 0.5, "label_weights": {"music": 2}, "slot_weights": {"O": 0.1, "city": 4}}


def test_the_loss_is_the_sum_of_two_weighted_means(bench):
    learner = bench.load(mixed_rows(bench), train=WEIGHTS).learner
    tags = [[3], [0] * 21 + [1, 2, 0], [0], [0, 1, 0, 0, 0]]
    expected = 0
    for row, (intent, doc_weight, word_weight) in enumerate([(0, 3, 0.5), (1, 0.2, 0.25), (0, 0.2, 0.5), (1, 0, 0.5)]):
        alone = learner.forward(learner.model, learner.collate(bench.rows.slice(row, 1)))
        intents, words = (-alone[name][0].detach().log_softmax(-1) for name in ("intent_logits", "slot_logits"))
        slot_loss = np.mean([[0.1, 4, 4, 1, 1][tag] * float(words[word, tag]) for word, tag in enumerate(tags[row])])
        expected += (doc_weight * [2, 1][intent] * float(intents[intent]) + word_weight * slot_loss) / 4
    loss = bench.trainer().compute_gradients(learner.model, np.arange(4))
    assert float(loss) == pytest.approx(expected, rel=1e-5)


def test_balanced_weights_are_those_that_even_out_intents_and_slots(bench):
    rows = [bench.row("music", "play [genre jazz]")] * 3 + [bench.row("travel", "visit now please [city new york]")]
    by_hand = {
        "label_weights": {"music": 4 / 6, "travel": 4 / 2},
        "slot_weights": {"O": 11 / 18, "city": 11 / 6, "genre": 11 / 9},
    }
    losses = [
        float(bench.load(rows, train=weights).trainer().compute_gradients(bench.learner.model, np.arange(4)))
        for weights in (by_hand, dict.fromkeys(by_hand, "balanced"))
    ]
    assert losses[0] == pytest.approx(losses[1])


def gradients(bench, rows, **recipe):
    model = bench.learner.model
    model.zero_grad()
    bench.trainer(**recipe).compute_gradients(model, np.array(rows))
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("size", [1, 3])
def test_micro_batches_of_unequal_lengths_give_the_whole_gradient(bench, size):
    bench.load(mixed_rows(bench), train=WEIGHTS)
    whole = gradients(bench, range(4))
    torch.testing.assert_close(gradients(bench, range(4), micro_batch_size=size), whole, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("freeze_backbone", [False, 0.5, True])
def test_every_trainable_weight_gets_a_gradient_from_a_row_without_slots_or_features(bench, freeze_backbone):
    found = gradients(bench.load(mixed_rows(bench)), [2], freeze_backbone=freeze_backbone, batch_size=1)
    assert {"heads.features.weight", "heads.slot.weight", "heads.intent.weight"} <= set(found)
    assert all(gradient is not None for gradient in found.values())
    assert any(name.startswith("base_model.") for name in found) == (freeze_backbone is False)


def test_features_are_padded_by_token_with_their_lengths(bench):
    gazetteer = bench.write("g.csv", "phrase,feature,weight\nNew York,city,0.5\nyork,city2,\nrome,ruin,1\n")
    rows = [
        bench.row("a", "[x new york]?", features=[feature(1, own=3)]),
        bench.row("a", "rocks", features=[feature(0, own=2)]),
    ]
    batch = bench.load(rows, gazetteer=gazetteer).learner.collate(bench.rows)
    assert bench.card.options["features"] == ["city", "city2", "own"]
    assert "'ruin', so they are ignored" in bench.warnings[0]
    assert batch["feature_lengths"].tolist() == [[0, 1, 3, 1, 0], [0, 1, 1, 0, 0]]
    assert batch["feature_ids"].shape == batch["feature_weights"].shape == (2, 5, 3)
    assert batch["feature_ids"][0, 2].tolist() == [0, 1, 2]
    assert batch["feature_weights"][0, 1:4].tolist() == [[0.5, 0, 0], [0.5, 1, 3], [3, 0, 0]]


def test_dictionary_features_solve_what_the_text_cannot(bench):
    rows, _ = bench.names(200)
    with_features = [
        row | {"features": [feature(row["text"].count(" ", 0, slot["start"]), **{slot["label"]: 1})]}
        for row in rows
        for slot in row["slots"]
    ]
    scores = []
    for data in (rows, with_features):
        trainer = bench.load(data[:120], data[120:]).trainer(max_steps=40, batch_size=16, learning_rate=0.005)
        trainer.train()
        scores.append(trainer.evaluate()[0])
    for metric in ("intent_accuracy", "slot_f1"):
        assert scores[0][metric] < 0.65
        assert scores[1][metric] == 1


def test_context_is_cut_before_the_text_and_is_never_tagged(bench):
    rows = [bench.row("a", "[x jazz]'s", context="oslo oslo\nplay now"), bench.row("a", "now " * 9, context="play")]
    short, long = bench.load(rows, max_length=8).rows.to_pylist()
    tokens = bench.learner.tokenizer.convert_ids_to_tokens
    assert tokens(short["input_ids"]) == ["[CLS]", "jazz", "'", "s", "[SEP]", "play", "now", "[SEP]"]
    assert (short["word_tokens"], short["tags"], short["truncated"]) == ([1, 2, 3], [1, 0, 0], True)
    assert tokens(long["input_ids"]) == ["[CLS]", *["now"] * 6, "[SEP]"]


def test_slots_that_were_cut_off_and_labels_that_training_never_saw_are_missed(bench):
    train = [bench.row("travel", "visit [city new york]"), bench.row("music", "play [genre jazz]")]
    test = [
        train[0],
        bench.row("travel", "visit [city new york] now now [city oslo]"),
        bench.row("travel", "visit [state new york]"),
        bench.row("dance", "play [genre jazz]"),
    ]
    trainer = bench.load(train, test, max_length=5).trainer(max_steps=25, learning_rate=0.01)
    trainer.train()
    scores = trainer.evaluate()[0]
    assert (scores["slot_recall"], scores["slot_precision"]) == (3 / 5, 3 / 4)
    assert (scores["intent_accuracy"], scores["frame_accuracy"]) == (3 / 4, 1 / 4)
    assert ["'dance'" in bench.warnings[0], "'state'" in bench.warnings[1]] == [True, True]


def test_evaluation_keeps_a_few_numbers_per_row_and_word(bench):
    outputs = score_test_rows(bench.load(mixed_rows(bench)).learner, bench.rows, "", fast=True)
    assert outputs.pop("spans").shape[::2] == (4, 3)
    assert {values.shape for values in outputs.values()} == {(4,)}


def test_a_span_is_right_only_with_both_ends_and_its_name(bench):
    bench.load([bench.row("travel", "visit [city new york] [when now]")] * 3)
    spans = np.array([[[6, 14, 0], [15, 18, 1]], [[6, 9, 0], [15, 18, 1]], [[6, 14, 1], [0, 0, 0]]])
    statistics = bench.statistics({"intent": [0] * 3, "spans": spans, "confidence": np.ones(3), "loss": np.ones(3)})
    f1 = TASK.metrics(bench.targets).all["slot_f1"].compute
    assert f1(statistics, np.ones(3)) == pytest.approx(2 * 3 / (6 + 5))
    assert f1(statistics, np.array([0, 2, 1])) == pytest.approx(2 * 2 / (6 + 5))
    assert TASK.figures(statistics, bench.targets).per_class["slot city"] == pytest.approx(
        {"precision": 1 / 2, "recall": 1 / 3, "f1": 0.4, "rows": 3}
    )
    answers = TASK.answers(statistics, bench.splits["test"], bench.targets)
    assert answers.correct.tolist() == [True, False, False]
    assert answers.given[1] == "travel [city: new] [when: now]"


@pytest.mark.parametrize("seed", range(10))
def test_decoding_finds_the_likeliest_valid_tags(seed):
    scores = np.log(np.random.default_rng(seed).dirichlet(np.ones(5), size=4))
    valid = (
        tags
        for tags in itertools.product(range(5), repeat=4)
        if all(tag in (0, 1, 3) or before in (tag - 1, tag) for before, tag in itertools.pairwise((0, *tags)))
    )
    decoded = [0] * 4
    for start, end, slot, _ in best_spans(scores, range(4), range(1, 5)):
        decoded[start:end] = [2 * slot + 1] + [2 * slot + 2] * (end - start - 1)
    assert tuple(decoded) == max(valid, key=lambda tags: scores[range(4), tags].sum())
