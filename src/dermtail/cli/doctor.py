from typer import Exit

from dermtail.cli import options
from dermtail.cli.console import print_json, say


def doctor(device: options.Device = "auto", json: options.Json = False) -> None:
    """Describe this machine, and try training, resuming, compiling and predicting on it. A failure gives status 1."""
    from dermtail.cli.bars import progress_bars
    from dermtail.pipeline.doctor import doctor

    with progress_bars() as progress:
        checkup = doctor(device=device, progress=progress)
    if json:
        print_json(checkup.to_dict())
    else:
        for check in checkup.checks:
            say(f"{'ok    ' if check.passed else 'FAILED'} {check.name}: {check.detail}")
    if not checkup.passed:
        raise Exit(1)
