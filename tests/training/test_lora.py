import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, GPT2LMHeadModel

from support.attempts import Attempts
from support.rows import WORDS, chat, make_rows, make_tagged, write_conll, write_csv, write_jsonl
from support.tiny import make_trainer, save_tiny_llama, save_tiny_model, save_tiny_t5
from textmill import pipelines
from textmill.jobs.records import Trial
from textmill.runtime.errors import UserError
from textmill.steps.context import StepContext
from textmill.steps.train.runner import TrialRunner
from textmill.tasks.loading import load_config
from textmill.training import hardware
from textmill.training.recipe import Lora

QUICK = {"model.lora": {"rank": 2}, "train.max_steps": 3, "train.learning_rate": 0.02, "train.batch_size": 4}
ADAPTED = ("query.weight", "c_attn.weight", "v_proj.weight", "SelfAttention.v.weight")


def keys_of(task, folder):
    """A config for each task, with a model of another family where the task takes one."""
    rows = make_rows(90)
    if task == "ner":
        return {"data.train": write_conll(folder / "a.conll", make_tagged(200))}
    if task == "regress":
        return {"data.train": write_csv(folder / "a.csv", [(text, len(text)) for text, _ in rows])}
    if task == "intent-slot":
        records = [{"text": text, "intent": label, "slots": [[0, text.index(" "), "first"]]} for text, label in rows]
        return {"data.train": write_jsonl(folder / "a.jsonl", records)}
    if task == "seq2seq":
        data = write_csv(folder / "a.csv", rows, ("source", "target"))
        return {"data.train": data, "model.name": save_tiny_t5(folder / "t5", [*WORDS, "negative", "positive"])}
    if task == "instruct":
        data = write_jsonl(folder / "a.jsonl", [{"messages": chat(*row)} for row in rows])
        return {"data.train": data, "model.name": save_tiny_llama(folder / "llama"), "model.max_length": 64}
    if task == "causal-lm":
        still = dict.fromkeys(["attn_pdrop", "resid_pdrop", "embd_pdrop"], 0)
        return {"model.name": save_tiny_llama(folder / "gpt", kind=GPT2LMHeadModel, **still)}
    return {}


@pytest.mark.parametrize(
    "task", ["classify", "regress", "ner", "intent-slot", "masked-lm", "causal-lm", "seq2seq", "instruct"]
)
def test_the_merged_model_is_an_ordinary_one_that_gives_the_adapters_outputs(mill, task):
    attempts = Attempts(mill, {"task": task} | QUICK | keys_of(task, mill.folder))
    trial = attempts.train()
    assert trial.hardware["forward"] == ("stock" if task == "seq2seq" else "packed, by_row")
    folder = mill.store.fetch(Trial.checkpoint_key(trial.key, trial.best_step), mill.folder / "fetched")
    assert not [name for name in load_file(folder / "model.safetensors") if "lora" in name or "base_layer" in name]
    assert "peft" not in (folder / "config.json").read_text()

    folder = shutil.copytree(folder, mill.folder / "merged")
    attempts.plan.spec.card.save(folder)

    def validation_loss(start):
        """That of the model in a folder before any step, as a trial without LoRA finds it."""
        keys = {"task": task, **keys_of(task, mill.folder), **start}
        plan = Attempts(mill, keys).plan
        runner = TrialRunner(StepContext(mill.environment, plan.job, mill.folder), plan, None, None)
        return runner.trainer.evaluate()[0]["loss"]

    with_adapters = trial.evaluations[-1].values["loss"]
    assert validation_loss({"model.name": folder}) == pytest.approx(with_adapters, rel=1e-4)
    adapted = [name for name in load_file(folder / "model.safetensors") if name.endswith(ADAPTED)]
    start = load_file(Path(attempts.plan.config.model.name, "model.safetensors"))
    merged = load_file(folder / "model.safetensors")
    assert adapted
    for name, weight in start.items():
        (own,) = [merged[key] for key in merged if key.endswith(name)] or [weight]
        if name.endswith(ADAPTED):
            assert 0 < torch.linalg.matrix_rank(own - weight, atol=1e-5) <= 2, name
        elif weight.ndim == 1 or "embed" in name:
            assert own.equal(weight), name


def test_a_killed_trial_resumes_to_the_same_weights_from_checkpoints_of_only_what_trains(mill, monkeypatch):
    keys = QUICK | {"model.lora": {"rank": 2, "dropout": 0.2}, "train.max_steps": 9, "train.eval_steps": 3}
    attempts = Attempts(mill, keys | {"task": "instruct"} | keys_of("instruct", mill.folder))
    expected = attempts.unbroken()
    attempts.killed(5)
    stored = [key for key in attempts.store.backend.keys(attempts.plan.key) if key.endswith(".safetensors")]
    assert sorted(Path(key).name for key in stored) == ["adapters.safetensors", "state.safetensors"]
    for key in stored:
        names = load_file(attempts.store.backend.uri(key))
        assert not [name for name in names if "lora_" not in name and not name.startswith("/optimizer")]

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TrialRunner, "_write_merged_model", lambda *_: 1 / 0)
        attempts.train()
    assert attempts.train().resumed_from_step == 9
    assert attempts.outcome() == expected


def test_with_bf16_the_frozen_layers_are_held_in_it_and_merged_in_fp32(tiny_model, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "has_bf16", lambda device: True)
    trainer = make_trainer(tiny_model, lora=Lora(2, 32, 0), precision="bf16", max_steps=3, learning_rate=0.01)
    trainer.train()
    kinds = {name: weight.dtype for name, weight in trainer.model.named_parameters()}
    assert {name for name, kind in kinds.items() if kind == torch.bfloat16} == {
        name for name in kinds if "base_layer" in name
    }
    assert trainer.forward.name == "packed, by_row"
    logits = trainer.evaluate()[1]["logits"]

    trainer.adapters.merge(trainer.weights())
    trainer.model.save_pretrained(tmp_path)
    merged = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert merged.dtype == torch.float32
    batch = trainer.learner.collate(trainer.train_rows)
    assert merged(batch["input_ids"], batch["attention_mask"]).logits.detach() == pytest.approx(logits, abs=0.03)


@pytest.mark.parametrize("task", ["instruct", "classify"])
def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradient(mill, task):
    keys = {"task": task} | QUICK | keys_of(task, mill.folder)
    if task == "classify":
        keys |= {"model.name": save_tiny_model(mill.folder / "noisy", hidden_dropout_prob=0.1), "train.fast": False}

    def trained(checkpoints):
        plan = Attempts(mill, keys | {"train.gradient_checkpointing": checkpoints}).plan
        trainer = TrialRunner(StepContext(mill.environment, plan.job, mill.folder), plan, None, None).trainer
        _ = trainer.forward
        trainer.model.train()
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: kept.append(tensor.numel()) or tensor, lambda x: x
        ):
            trainer.compute_gradients(trainer.model, [0, 1, 2, 3])
        gradients = [weight.grad.flatten() for weight in trainer.model.parameters() if weight.requires_grad]
        return sum(kept), torch.cat(gradients)

    (much, expected), (little, gradient) = trained(False), trained(True)
    assert little < much / 2
    assert expected.any()
    assert gradient == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model.freeze_backbone": True}, "both lora and freeze_backbone"),
        ({"task": "causal-lm"}, "adapts a pretrained model"),
        ({"model.lora": {"rank": 0}}, r"model\.lora\.rank"),
        ({"model.lora": {"r": 8}}, r"model\.lora\.r is not a known key"),
        ({"model.lora": 8}, r"model\.lora"),
    ],
)
def test_a_config_that_cannot_work_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        load_config("a.csv", {"model.lora": True} | keys)


def test_adapters_get_a_rate_of_their_own_and_can_be_swept(mill):
    found = pipelines.check(
        mill.config_file, {"train.learning_rate": "auto", "sweep": {"model.lora": [False, {"rank": 4}]}}
    )
    assert [(recipe.learning_rate, recipe.layer_decay) for recipe in found.recipes] == [(5e-4, 0.5), (1e-3, 1)]
