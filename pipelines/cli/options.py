"""Arguments that several commands take."""

from typing import Annotated

import typer

Target = Annotated[str, typer.Argument(help="A config file, or simply a data file.", show_default=False)]
SetOptions = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a config key, as in train.epochs=2. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value. Progress goes to standard error.")]
Force = Annotated[bool, typer.Option("--force", help="Train afresh, even if nothing has changed.")]
RequirePromotion = Annotated[
    bool, typer.Option("--require-promotion", help="Exit with 3 if the new model is not promoted.")
]
StoreLocation = Annotated[
    str | None,
    typer.Option("--store", metavar="URI", help="A folder or s3:// prefix. Default: in TEXTMILL_HOME."),
]
OnCluster = Annotated[
    str | None,
    typer.Option("--cluster", metavar="PROFILE", help="Work with the cluster of this profile, not with this machine."),
]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show the logs of KFP and the libraries too.")]
