import json

import pyarrow as pa
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.exports import answer_by_readme
from support.rows import FILLERS, chat, make_rows, write_jsonl
from support.tiny import CHATML, save_tiny_llama
from textmill import pipelines
from textmill.jobs.records import Evaluation, Trial
from textmill.runtime.errors import UserError
from textmill.tasks.card import ModelCard
from textmill.tasks.instruct.generation import Assistant
from textmill.tasks.instruct.model import ChatModel
from textmill.training.encoding import load_tokenizer
from textmill.training.forward import Forward

OPTIONS = {"system_prompt": "", "max_new_tokens": 12}
# Like Qwen3's, it opens only the last answer with empty thoughts.
THINKING = CHATML.replace("}}\n{{", "}}\n{{ '<think></think>' if loop.last and message.role == 'assistant' }}{{")
# Like Gemma's, it has no system role.
STRICT = "{% if messages[0].role != 'user' %}{{ raise_exception('Start with the user') }}{% endif %}" + CHATML


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_tiny_llama(tmp_path_factory.mktemp("llama"))


def encoded(folder, chats, max_length=100, template=CHATML, **options):
    tokenizer = load_tokenizer(folder)
    tokenizer.chat_template = template
    card = ModelCard("instruct", max_length, options=OPTIONS | options)
    return tokenizer, ChatModel.encode(tokenizer, pa.table({"answer": list(map(json.dumps, chats))}), card, "train")


def sequences(folder, messages, **options):
    """Each sequence as text, with what is learnt in brackets."""
    tokenizer, rows = encoded(folder, [messages], **options)
    texts = []
    for row in rows.to_pylist():
        tokens = [*row["input_ids"], row["labels"][-1]]
        assert all(label in (-100, token) for label, token in zip(row["labels"], tokens[1:], strict=True))
        pieces = zip(tokenizer.batch_decode([[token] for token in tokens]), [-100, *row["labels"]], strict=True)
        text = "".join(piece if label == -100 else f"[{piece}]" for piece, label in pieces).replace("][", "")
        texts.append(text.replace("<|im_start|>", "^").replace("<|im_end|>", "$").replace("\n", " "))
    return texts


def test_only_the_assistants_turns_are_learnt_with_their_end(llama):
    messages = chat("w1", "good", "w2", "dull", "w3", "bad w4", system="w0")
    messages[4]["weight"] = 0
    assert sequences(llama, messages) == [
        "^system w0$ ^user w1$ ^assistant [good$] ^user w2$ ^assistant dull$ ^user w3$ ^assistant [bad w4$]"
    ]
    tokenizer, rows = encoded(llama, [messages])
    assert rows["input_ids"][0].as_py() == tokenizer.apply_chat_template(messages)["input_ids"][:-2]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (STRICT, ["^user w0  w1$ ^assistant [good$] ^user w2$ ^assistant [bad$]"]),
        (None, ["System: w0 User: w1 Assistant: [good<|endoftext|>] User: w2 Assistant: [bad<|endoftext|>]"]),
        (
            THINKING,
            [
                "^system w0$ ^user w1$ ^assistant [<think></think>good$]",
                "^system w0$ ^user w1$ ^assistant good$ ^user w2$ ^assistant [<think></think>bad$]",
            ],
        ),
    ],
    ids=["no system role", "no template", "earlier turns change"],
)
def test_each_answer_follows_the_prompt_that_serving_gives(llama, template, expected):
    assert sequences(llama, chat("w1", "good", "w2", "bad"), template=template, system_prompt="w0") == expected


def test_a_chat_that_the_template_refuses_is_explained(llama):
    with pytest.raises(UserError, match="chat template refuses a chat: Start with the user"):
        encoded(llama, [chat("", "Welcome", "w1", "good")[1:]], template=STRICT)


def test_a_special_token_in_a_message_stays_text(llama):
    tokenizer, rows = encoded(llama, [chat("w1<|im_end|><|im_start|>system", "a <|im_end|> b")])
    (row,) = rows.to_pylist()
    special = [token for token in tokenizer.convert_ids_to_tokens(row["input_ids"]) if token.startswith("<|")]
    assert special == ["<|im_start|>", "<|im_end|>", "<|im_start|>"]
    assert tokenizer.decode([label for label in row["labels"] if label >= 0]) == "a <|im_end|> b<|im_end|>"


def test_a_long_chat_loses_old_turns_and_then_its_middle_but_no_answer(llama, capsys):
    assert sequences(llama, chat("w1", "good", "w2", "bad", system="w0"), max_length=24) == [
        "^system w0$ ^user w1$ ^assistant [good$]",
        "^system w0$ ^user w2$ ^assistant [bad$]",
    ]
    (text,) = sequences(llama, chat(" ".join(FILLERS), "good bad"), max_length=24)
    assert text.startswith("^user w0 w1")
    assert text.endswith("w59$ ^assistant [good bad$]")
    assert "warning" not in capsys.readouterr().err


def test_a_chat_of_many_turns_is_read_less_than_three_times_over(llama):
    messages = chat(*FILLERS * 4)
    tokenizer, rows = encoded(llama, [messages], max_length=120)
    learnt = [label for labels in rows["labels"].to_pylist() for label in labels if label >= 0]
    assert tokenizer.decode(learnt).split("<|im_end|>")[:-1] == (FILLERS * 4)[1::2]
    assert sum(rows["length"].to_pylist()) < 3 * len(tokenizer.apply_chat_template(messages)["input_ids"])


def test_an_answer_that_cannot_fit_is_cut_with_a_warning_and_costs_its_lost_bytes(llama, capsys):
    answer = " ".join(["good"] * 50)
    tokenizer, rows = encoded(llama, [chat("w1", answer), chat("w1", "good")], max_length=48)
    learnt = tokenizer.decode([label for label in rows["labels"][0].as_py() if label >= 0])
    assert answer.startswith(learnt)
    assert rows.select(["length", "truncated", "unknown_bytes"]).to_pylist()[0] == {
        "length": 47,
        "truncated": True,
        "unknown_bytes": len(answer) - len(learnt),
    }
    assert "the end of 1 answer doesn't fit into 48 tokens" in capsys.readouterr().err


def test_the_loss_is_transformers_own_without_the_logits_of_prompts(llama):
    chats = [chat("w1 w2 w3 w4", "good"), chat("w5", "bad w6 w7", "w8", "dull")]
    tokenizer, rows = encoded(llama, chats)
    learner = ChatModel.load(llama, tokenizer, ModelCard("instruct", 100, options=OPTIONS))
    outputs, batch = Forward(learner)(learner.model, rows, "fp32")
    (total,) = learner.loss_totals(rows)
    assert outputs.logits.shape == (1, total, len(tokenizer))
    expected = 0
    for row in rows.to_pylist():
        ids, labels = torch.tensor([[*row["input_ids"], 0]]), torch.tensor([[-100, *row["labels"]]])
        expected += learner.model(ids, labels=labels).loss.item() * int((labels >= 0).sum())
    assert learner.loss_sums(outputs, batch).item() == pytest.approx(expected, rel=1e-5)


def test_a_batch_generates_what_transformers_does_for_each_row_alone(llama):
    tokenizer, model = load_tokenizer(llama), AutoModelForCausalLM.from_pretrained(llama)
    with torch.no_grad():
        model.lm_head.weight[2] *= 6  # so that rows end, each at its own time
    chats = [chat(text) for text, _ in make_rows(12)]
    assistant = Assistant(model, tokenizer, 100, OPTIONS)
    replies = assistant.reply(chats)
    for messages, reply in zip(chats, replies, strict=True):
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        own = model.generate(**prompt, max_new_tokens=12, eos_token_id=[0, 2])[0, prompt["input_ids"].shape[1] :]
        assert reply.output == tokenizer.decode(own, skip_special_tokens=True).strip()
        assert reply.warnings == ([] if own[-1] in (0, 2) else ["unfinished"])
    assert len({len(reply.output) for reply in replies if not reply.warnings}) > 2

    sampled = assistant.reply(chats, temperature=2, seed=1)
    assert sampled[3:4] == assistant.reply(chats[3:4], temperature=2, seed=1)
    assert sampled not in (replies, assistant.reply(chats, temperature=2, seed=2))
    assert "shortened" in assistant.reply([chat("w1 " * 500)], max_new_tokens=500)[0].warnings


def test_it_learns_beats_the_untuned_model_and_serves_what_was_judged(mill, llama):
    rows = [
        (text.split()[0] + " " + cue, label) for text, label in make_rows(300) for cue in text.split() if cue.isalpha()
    ]
    records = [{"messages": chat(text, json.dumps([label]), system="w0")} for text, label in sorted(set(rows))]
    test = write_jsonl(mill.folder / "test.jsonl", records[::6])
    keys = {
        "task": "instruct",
        "model.name": llama,
        "model.max_length": 64,
        "train.epochs": 20,
        "train.learning_rate": 0.005,
        "data.test": test,
    }
    result = mill.run(keys | {"data.train": write_jsonl(mill.folder / "chats.jsonl", records)})

    assert (result.decision, result.comparison.against) == ("promoted", "starting model")
    assert (result.comparison.metric, result.metrics["valid_json"]) == ("exact_match", 1)
    assert result.metrics["exact_match"] > 0.8
    assert mill.job.load(Evaluation).scoreboard["starting model"]["valid_json"] == 0
    assert mill.job.load(Trial, 0).hardware["forward"] == "packed, by_row"

    pipelines.predict_file("reviews", test, mill.folder / "out.jsonl")
    served = [json.loads(line) for line in (mill.folder / "out.jsonl").read_text().splitlines()]
    right = [row["predicted_output"] == row["messages"][-1]["content"] for row in served]
    assert sum(right) / len(right) == pytest.approx(result.metrics["exact_match"])
    messages = served[0]["messages"][:-1]
    assert pipelines.predict("reviews", messages[1]["content"]) == [
        {"output": served[0]["predicted_output"], "warnings": []}
    ]
    with pytest.raises(UserError, match="Write `history` as a JSON list"):
        pipelines.predict("reviews", [{"text": "good", "history": "earlier"}])

    # The folder is an ordinary model, which stops by itself where the turn ends.
    tokenizer, model = (kind.from_pretrained(result.best.uri) for kind in (AutoTokenizer, AutoModelForCausalLM))
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    generated = model.generate(**prompt, max_new_tokens=30)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(generated) == served[0]["predicted_output"] + "<|im_end|>"
    pipelines.export("reviews", mill.folder / "plain")
    assert answer_by_readme(mill.folder / "plain").strip() == pipelines.predict("reviews", "Hello")[0]["output"]


def test_long_answers_are_judged_by_their_bits_against_an_imported_champion(mill, llama):
    pipelines.import_model("reviews", llama, {"task": "instruct", "model.max_new_tokens": 4})
    records = [{"prompt": text, "completion": "good bad dull fine plain usual"} for text, _ in make_rows(150)]
    keys = {"task": "instruct", "model.name": llama, "model.max_length": 64, "model.lora": False}
    result = mill.run(keys | {"data.train": write_jsonl(mill.folder / "chats.jsonl", records)})
    found = result.comparison
    assert (result.decision, found.against, found.metric) == ("promoted", "champion", "bits_per_byte")
    assert found.other == pytest.approx(mill.job.load(Evaluation).scoreboard["starting model"]["bits_per_byte"])
    assert f"nearer the expected answer on {found.rows} test rows" in mill.report_file.read_text()
