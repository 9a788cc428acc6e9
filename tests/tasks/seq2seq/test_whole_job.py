import ast
import json
from pathlib import Path

import mlflow
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

from support.exports import answer_by_readme
from support.mill import QUICK
from textmill import pipelines
from textmill.evaluation.paired import PairedResults
from textmill.jobs.records import Evaluation, Plan
from textmill.pipelines import export
from textmill.runtime.errors import UserError
from textmill.tasks import get_task

TASK = get_task("seq2seq")


@pytest.mark.xdist_group("seq2seq job")
class TestTwoRuns:
    @pytest.fixture(scope="class")
    @classmethod
    def mill(cls, new_mill, tiny_t5, typos):
        with pytest.MonkeyPatch.context() as patch:
            mill = new_mill(patch)
            for name, pairs in {"train": typos[:100], "test": typos[100:]}.items():
                lines = [{"source": text, "target": target, "style_vector": [0.5, 1]} for text, target in pairs]
                (mill.folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
            keys = {
                "task": "seq2seq",
                "data": {"train": "train.jsonl", "test": "test.jsonl", "prefix": "fix: "},
                "model": {"name": str(tiny_t5), "max_length": 12},
                "train": {"max_steps": 120, "eval_steps": 60, "learning_rate": 0.01, "precision": "fp32"},
            }
            mill.config_file.write_text(yaml.safe_dump(keys))
            mill.first, mill.first_report = mill.run(), mill.report_file.read_text()
            mill.first_job = mill.job
            mill.second = mill.run(QUICK | {"train.learning_rate": 1e-6, "model.num_beams": 2})
            mill.model = mlflow.pyfunc.load_model("models:/reviews@champion")
            yield mill

    def test_the_first_model_has_to_beat_copying(self, mill):
        result = mill.first
        assert (result.decision, result.comparison.against) == ("promoted", "copy baseline")
        assert result.metrics["gleu"] > 0.9 > result.comparison.other
        assert set(result.metrics) == {"gleu", "chrf", "exact_match", "unfinished", "loss"}
        assert "copy baseline" in mill.first_report

    def test_a_plain_folder_rewrites_as_the_registered_model_does(self, mill, tmp_path):
        export("reviews/1", tmp_path)
        expected = mill.model.predict(mill.model.input_example)["output"][0]
        assert answer_by_readme(tmp_path).split() == expected.replace("<unk>", " ").split()

    def test_validation_reports_its_loss_and_selects_by_it(self, mill):
        trial = mill.runs()[1]
        assert [key for key in trial.data.metrics if key.startswith("validation/")] == ["validation/loss"]
        assert mill.first_job.load(Plan).metric == "loss"
        with pytest.raises(UserError, match="'gleu', which only test measures"):
            mill.snapshot({"select.metric": "gleu"})

    def test_a_worse_model_loses_by_gleu_and_the_report_shows_word_diffs(self, mill):
        result = mill.second
        assert (result.decision, result.comparison.metric) == ("rejected", "gleu")
        assert result.comparison.other == mill.first.metrics["gleu"]
        assert mill.aliases()["champion"] == 1
        assert "<del>teh</del> <ins>the</ins>" in mill.report_file.read_text()

    def test_predict_gives_evaluations_outputs(self, mill):
        job, folder = mill.first_job, mill.folder / "fetched"
        rows = pq.read_table(mill.store.fetch(job.load(Plan).snapshot.entry, folder) / "test.parquet")
        expected = PairedResults.load(mill.store.fetch(job.load(Evaluation).entry, folder)).statistics["challenger"]
        found = pipelines.predict("reviews", rows["text"].to_pylist())
        assert found == [{"output": output, "warnings": []} for output in expected["output"]]

    def test_the_registered_model_rewrites_all_of_a_long_text(self, mill, typos):
        texts, targets = zip(*typos[:6], strict=True)
        singly = mill.model.predict(list(texts)).output.tolist()
        assert set(singly) & set(targets), "the space before the full stop has to survive decoding"
        found = mill.model.predict(pd.DataFrame({"text": ["\n\n".join(texts), " ", "teh ☃ ."]}, index=[7, 8, 9]))
        assert found.output[:2].tolist() == ["\n\n".join(singly), ""]
        assert found.warnings.to_dict() == {7: ["split"], 8: [], 9: ["unknown_characters"]}
        assert "rewritten in pieces" in TASK.show("", found.loc[7])

    def test_the_registered_code_does_not_import_textmill(self, mill, tmp_path):
        folder = Path(mlflow.artifacts.download_artifacts("models:/reviews/1", dst_path=str(tmp_path)))
        nodes = ast.walk(ast.parse((folder / "serving.py").read_text()))
        imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        assert "import torch" in imports
        assert not [line for line in imports if "textmill" in line]
