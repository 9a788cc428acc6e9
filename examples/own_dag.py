"""textmill's steps in a DAG of your own, with one step before them and one after.

    python own_dag.py cluster.yaml pipeline.yaml

The run parameter `config` is a textmill config, as YAML or JSON, with a name.
"""

import sys

from kfp import compiler, dsl

from textmill.pipelines import Placement

YOUR_IMAGE = "registry.example.com/your-steps:1"  # with kfp installed


@dsl.component(base_image=YOUR_IMAGE, install_kfp_package=False)
def choose_data(exports: str, day: str) -> str:
    """Stands for your own export job. Returns overrides for the config."""
    import json

    return json.dumps({"data.train": f"{exports}/{day}/"})


@dsl.component(base_image=YOUR_IMAGE, install_kfp_package=False)
def announce(result: str, model: dsl.Input[dsl.Model]) -> None:
    """Stands for your own deployment. `result` is what `textmill run --json` prints."""
    import json
    from pathlib import Path

    found = json.loads(result)
    print(f"{found['model']['name']} version {found['model']['version']} is {found['decision']}")
    print(f"{model.metadata['uri']} has {sorted(file.name for file in Path(model.path).iterdir())}")


def build(profile: str):
    placement = Placement(profile)
    steps, place = placement.steps, placement.place
    job_id = dsl.PIPELINE_JOB_ID_PLACEHOLDER

    @dsl.pipeline(name="export-and-retrain")
    def export_and_retrain(config: str, exports: str, day: str):
        with dsl.ExitHandler(place("finish", steps.finish(job_id=job_id))):
            data = choose_data(exports=exports, day=day).set_caching_options(False)
            snapshot = place("snapshot", steps.snapshot(config=config, job_id=job_id, overrides=data.output))
            with dsl.If(snapshot.output != "unchanged"):
                tokenize = place("tokenize", steps.tokenize(job=snapshot.output))
                with dsl.ParallelFor(tokenize.output, parallelism=1) as trial:
                    train = place("train", steps.train(trial=trial))
                select = place("select", steps.select(trials=dsl.Collected(train.output)))
                evaluate = place("evaluate", steps.evaluate(job=select.output))
                promote = place("promote", steps.promote(job=evaluate.outputs["Output"]))
                announce(result=promote.outputs["Output"], model=promote.outputs["model"]).set_caching_options(False)

    return export_and_retrain


if __name__ == "__main__":
    compiler.Compiler().compile(build(sys.argv[1]), sys.argv[2])
