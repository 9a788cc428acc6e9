"""The steps as KFP components, for textmill's DAG and for your own.

Each module has a function whose source is copied into the compiled pipeline, and `run`, which that function calls
inside the image. Pipelines that older releases compiled call `run` too, so its place and arguments must stay.

`run` imports its step from `textmill.steps` only when it is called: steps load MLflow and torch, which compiling
doesn't need.
"""

from typing import Any

__all__ = ["Steps"]


class Steps:
    """The components, on an image that has textmill installed.

    Each step takes the output of the one before. All need TEXTMILL_STORE and MLFLOW_TRACKING_URI in
    their environment, and KFP's cache off: it can't see that the data behind a URI has changed.

    `shard` and `encode` spread tokenizing over pods, and `route` chooses between `evaluate` and `evaluate_on_gpu`,
    which runs on `gpu_image`. A DAG needs none of these.
    """

    def __init__(
        self,
        image: str,
        *,
        train_image: str | None = None,
        evaluate_image: str | None = None,
        gpu_image: str | None = None,
    ) -> None:
        # kfp is slow to import, and some of the steps' modules import it too.
        from kfp import dsl

        from textmill.components import (
            encode,
            evaluate,
            export,
            finish,
            promote,
            route,
            select,
            shard,
            snapshot,
            tokenize,
            train,
        )

        def component(interface: Any, base_image: str | None = None) -> Any:
            return dsl.component(
                interface, base_image=base_image or image, install_kfp_package=False, artifact_previews=False
            )

        self.snapshot = component(snapshot.snapshot)
        self.shard = component(shard.shard)
        self.encode = component(encode.encode)
        self.tokenize = component(tokenize.tokenize)
        self.train = component(train.train, train_image)
        self.select = component(select.select)
        self.export = component(export.export)
        self.evaluate = component(evaluate.evaluate, evaluate_image)
        self.route = component(route.route)
        self.evaluate_on_gpu = component(evaluate.evaluate, gpu_image)
        self.promote = component(promote.promote)
        self.finish = component(finish.finish)
