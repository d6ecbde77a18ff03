from typing import Annotated

from typer import Option

from dermtail.cli import options, scoring_options
from dermtail.cli.console import say


def serve(
    model: options.Model,
    host: Annotated[str, Option(metavar="H", help="The address. Any but a loopback one needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", help="The port; 0 takes a free one.")] = 8000,
    token: Annotated[
        str | None, Option(metavar="TEXT", envvar="DERMTAIL_TOKEN", help="A secret that clients must send.")
    ] = None,
    cost: options.OtherCost = None,
    rewards: options.Rewards = None,
    prevalence: options.Prevalence = None,
    coverage: Annotated[float, Option(metavar="P", help="How often the conformal sets hold the true class.")] = 0.9,
    malignant: scoring_options.Malignant = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    precision: options.Precision = None,
) -> None:
    """Serve a web page and an HTTP API for a model, until Ctrl+C."""
    from dermtail.web.server import serve

    serve(
        model,
        host=host,
        port=port,
        token=token,
        cost=cost,
        rewards=rewards,
        prevalence=prevalence,
        coverage=coverage,
        malignant=malignant or (),
        encoding=encoding or (),
        device=device,
        precision=precision,
        ready=lambda address: say(f"Serving {model} at {address} for research only. Ctrl+C stops it."),
    )
