import functools

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from textmill.training.fast import casting
from textmill.training.fast.attention import by_row, padded_view
from textmill.training.fast.forward import PackedForward, stand_in_for
from textmill.training.fast.packing import Packing
from textmill.training.forward import Forward

EVERY_LENGTH = np.random.default_rng(0).permutation([*range(1, 71), 1, 33, 33, 70]).tolist()
ENCODERS = ["bert", "distilbert", "roberta", "xlm-roberta", "electra", "modernbert"]
TASKS = ["classify", "masked-lm", "intent-slot", "intent-slot with features"]
MODELS = [*((family, task) for family in ENCODERS for task in TASKS), ("gpt2", "causal-lm")]


@pytest.fixture(params=["by_row", "by_row in few shapes", "padded_view"])
def kernel(request, monkeypatch):
    if "few shapes" in request.param:
        usual = Packing.of
        monkeypatch.setattr(Packing, "of", lambda *given, few_shapes: usual(*given, few_shapes=True))
    return padded_view if request.param == "padded_view" else by_row


def results(forward, rows, precision="fp32"):
    learner = forward.learner
    learner.model.zero_grad()
    outputs, batch = forward(learner.model, rows, precision)
    (learner.loss_sums(outputs, batch) / torch.tensor(learner.loss_totals(rows))).sum().backward()
    return learner.outputs_to_verify(outputs, batch), {
        name: weight.grad for name, weight in learner.model.named_parameters()
    }


@pytest.mark.parametrize(("family", "task"), MODELS)
def test_logits_and_every_gradient_are_the_stock_models(build, family, task, kernel):
    learner, rows = build(family, task, EVERY_LENGTH, dropout=0.1)
    learner.model.eval()
    stock, packed = results(Forward(learner), rows), PackedForward(learner, kernel)
    torch.testing.assert_close(results(packed, rows), stock, atol=1e-5, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(
            learner.outputs_to_verify(*packed(learner.model, rows, "fp32")), stock[0], atol=1e-5, rtol=1e-4
        )


@pytest.mark.parametrize(("family", "task"), [("bert", "masked-lm"), ("modernbert", "classify"), ("gpt2", "causal-lm")])
def test_so_they_are_for_short_rows_which_attend_as_one_padded_run(build, family, task, kernel):
    learner, rows = build(family, task, [33, 1, 9, 20, 9])
    found, stock = (results(forward, rows) for forward in (PackedForward(learner, kernel), Forward(learner)))
    torch.testing.assert_close(found, stock, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("lengths", [[1], [1, 1], [70], [5, 5, 5]])
@pytest.mark.parametrize(("family", "task"), [("bert", "classify"), ("roberta", "masked-lm"), ("gpt2", "causal-lm")])
def test_so_they_are_with_no_padding_at_all(build, family, task, lengths):
    learner, rows = build(family, task, lengths)
    found, stock = (results(forward, rows) for forward in (PackedForward(learner, by_row), Forward(learner)))
    torch.testing.assert_close(found, stock, atol=1e-5, rtol=1e-4)


def test_roberta_counts_no_position_for_a_pad_token_in_the_text(build):
    learner, rows = build("roberta", "classify", [4, 2])
    rows = rows.set_column(0, "input_ids", pa.array([[7, 0, 8, 9], [5, 6]]))
    found, stock = (results(forward, rows) for forward in (PackedForward(learner, by_row), Forward(learner)))
    torch.testing.assert_close(found, stock, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("family", "task"), [("bert", "classify"), ("bert", "intent-slot"), ("gpt2", "causal-lm")])
@pytest.mark.parametrize("dropout", [0.0, 0.2])
def test_rows_cannot_see_each_other(build, family, task, kernel, dropout):
    learner, rows = build(family, task, [33, 9, 34, 9, 65], dropout)
    forward = PackedForward(learner, kernel)

    def logits(rows):
        torch.manual_seed(0)
        return next(iter(forward(learner.model, rows, "fp32")[0].values())).detach()

    before = logits(rows)
    for changed in range(len(rows)):
        tokens = rows["input_ids"].to_pylist()
        tokens[changed] = [5] * len(tokens[changed])
        after = logits(rows.set_column(0, "input_ids", pa.array(tokens)))
        assert [not one.equal(other) for one, other in zip(before, after, strict=True)] == [
            n == changed for n in range(5)
        ]


@pytest.mark.parametrize(("family", "task"), [("bert", "classify"), ("distilbert", "masked-lm"), ("gpt2", "causal-lm")])
def test_with_dropout_the_outputs_scatter_as_the_stock_models_do(build, family, task):
    learner, rows = build(family, task, [6], dropout=0.1)
    copies = rows.take([0] * 2000)
    with torch.no_grad():
        stock, packed = (
            forward(learner.model, copies, "fp32")[0]["logits"].reshape(len(copies), -1)
            for forward in (Forward(learner), PackedForward(learner, by_row))
        )
    spread = stock.std(dim=0)
    assert (packed.std(dim=0) / spread).mean().item() == pytest.approx(1, abs=0.05)
    assert ((packed.mean(dim=0) - stock.mean(dim=0)).abs() < 0.15 * spread).all()


@pytest.mark.parametrize(("family", "task"), [("bert", "classify"), ("distilbert", "masked-lm"), ("gpt2", "causal-lm")])
def test_it_drops_at_each_place_and_rate_that_the_stock_model_does(build, family, task):
    learner, rows = build(family, task, [6, 4])
    forward = PackedForward(learner, by_row)
    logits = functools.partial(forward, learner.model, rows, "fp32")
    still = logits()[0]["logits"]
    for module in learner.model.base_model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.5
            assert not logits()[0]["logits"].equal(still)
            module.p = 0.0


@pytest.mark.parametrize(("family", "task"), [("bert", task) for task in TASKS] + [("gpt2", "causal-lm")])
def test_in_bf16_it_is_as_near_to_fp32_as_the_stock_model(build, family, task):
    learner, rows = build(family, task, [33, 9, 34, 1])

    def gradient(forward, precision):
        return torch.cat([part.flatten() for part in results(forward, rows, precision)[1].values() if part is not None])

    exact = gradient(Forward(learner), "fp32")
    stock, packed = (gradient(one, "bf16").dist(exact) for one in (Forward(learner), PackedForward(learner, by_row)))
    assert 0 < packed < 2 * stock


def test_the_model_is_the_stock_one_again_after_a_pass(build):
    learner, rows = build("bert", "classify", [3, 2])
    PackedForward(learner, by_row)(learner.model, rows, "fp32")
    assert not any("forward" in vars(module) for module in learner.model.modules())


@pytest.mark.parametrize(
    ("family", "task", "settings"),
    [
        ("albert", "classify", {}),
        ("gpt2", "classify", {}),
        ("bert", "classify", {"is_decoder": True}),
        ("bert", "classify", {"output_hidden_states": True}),
        ("gpt2", "causal-lm", {"attn_implementation": "eager", "scale_attn_by_inverse_layer_idx": True}),
    ],
)
def test_other_models_run_their_own_code(build, family, task, settings):
    assert stand_in_for(build(family, task, [3], **settings)[0]) is None


class CastCounter(TorchDispatchMode):
    casts = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.casts += operation.overloadpacket.__name__ in ("_to_copy", "_foreach_copy_")
        return operation(*arguments, **(options or {}))


@pytest.mark.parametrize(("family", "task"), [("bert", "classify"), ("modernbert", "classify"), ("gpt2", "causal-lm")])
def test_casting_a_layers_weights_at_once_gives_what_autocast_does_in_fewer_kernels(build, monkeypatch, family, task):
    learner, rows = build(family, task, [9, 4, 30])
    found = []
    for together in (True, False):
        if not together:
            monkeypatch.setattr(casting, "_joined", lambda groups: [torch.cat(group) for group in groups])
        with CastCounter() as counter:
            found.append((results(PackedForward(learner, padded_view), rows, "bf16"), counter))
    torch.testing.assert_close(found[0][0], found[1][0], atol=0, rtol=0)
    assert found[0][1].casts <= found[1][1].casts - 3 * 6  # each of the three layers has four weights, to and fro
