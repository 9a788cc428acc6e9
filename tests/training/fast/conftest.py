import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

from textmill.tasks.causal_lm.model import CausalLanguageModel
from textmill.tasks.classify.model import Classifier
from textmill.tasks.intent_slot.joint import JointModel
from textmill.tasks.intent_slot.model import IntentSlotModel
from textmill.tasks.masked_lm.model import MaskedLanguageModel
from textmill.training.encoding import load_tokenizer

LIMIT = 70


@pytest.fixture(scope="session")
def build(tiny_model):
    """A learner with random weights and biases, and rows of the given lengths for it."""
    tokenizer = load_tokenizer(tiny_model)

    def build(family, task, lengths, dropout=0.0, **settings):
        torch.manual_seed(0)
        sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 3, "vocab_size": len(tokenizer)}
        sizes |= {"max_position_embeddings": LIMIT + ("roberta" in family), "pad_token_id": 0}
        sizes |= {
            "distilbert": {
                "hidden_dim": 40,
                "dropout": dropout,
                "attention_dropout": dropout,
                "seq_classif_dropout": 0,
            },
            "modernbert": {
                "intermediate_size": 40,
                "local_attention": 4,
                "global_attn_every_n_layers": 2,
                "classifier_pooling": "mean",
                **dict.fromkeys(("embedding_dropout", "attention_dropout", "mlp_dropout"), dropout),
                **dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 2),
            },
            "gpt2": dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), dropout),
        }.get(
            family, {"intermediate_size": 40, "hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        )
        config = transformers.AutoConfig.for_model(family, **sizes, **settings)
        random = np.random.default_rng(0)
        tokens = [random.integers(5, len(tokenizer), length).tolist() for length in lengths]
        rows = {"input_ids": tokens, "length": lengths}
        if family == "bert":
            rows["token_type_ids"] = [[int(place > length // 2) for place in range(length)] for length in lengths]
        if task == "classify":
            learner = Classifier(transformers.AutoModelForSequenceClassification.from_config(config), tokenizer)
            rows["labels"] = [row % 2 for row in range(len(lengths))]
        elif task == "masked-lm":
            learner = MaskedLanguageModel(transformers.AutoModelForMaskedLM.from_config(config), tokenizer)
            rows["labels"] = [[-100 if place % 3 else token for place, token in enumerate(row)] for row in tokens]
        elif task == "causal-lm":
            learner = CausalLanguageModel(transformers.AutoModelForCausalLM.from_config(config), tokenizer)
            rows["labels"] = [row[::-1] for row in tokens]
        else:
            features = 4 if task == "intent-slot with features" else 0
            learner = IntentSlotModel(JointModel(transformers.AutoModel.from_config(config), 2, 3, features), tokenizer)
            words = [list(range(0, length, 2)) for length in lengths]
            rows |= dict.fromkeys(("word_tokens", "word_starts", "word_ends"), words)
            rows |= {"tags": [[word % 3 for word in row] for row in words], "intent": [1] * len(lengths)}
            rows |= {"feature_ids": [[[token % 4] for token in row] for row in tokens]}
            rows |= {"feature_weights": [[[0.5]] * length for length in lengths]}
            rows |= dict.fromkeys(("doc_weight", "word_weight"), [1.0] * len(lengths))
        with torch.no_grad():
            for weight in learner.model.parameters():
                weight += torch.randn_like(weight) * 0.15
        learner.model.train()
        return learner, pa.table(rows)

    return build
