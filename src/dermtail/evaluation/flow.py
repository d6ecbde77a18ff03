"""The flow of cases: from the rows of the truth to those that were scored."""

from dataclasses import dataclass

from dermtail.data.labels.labels import Labels


@dataclass(frozen=True)
class Stage:
    """``n`` images or lesions, as ``per`` says, and how many of them are then ``excluded`` for each reason."""

    title: str
    n: int
    per: str
    excluded: tuple[tuple[str, int], ...] = ()


def flow_of(scored: Labels, images: Labels | None) -> list[Stage]:
    """``images`` are those that were joined into lesions, if any were."""

    def stage(title: str, labels: Labels, skipped: int = 0) -> Stage:
        excluded = labels.excluded[skipped:]
        return Stage(title, len(labels) + sum(n for _, n in excluded), labels.per, excluded)

    first = [stage("Listed", images), stage("Joined by lesion", scored, len(images.excluded))] if images else []
    return [*(first or [stage("Listed", scored)]), Stage("Scored", len(scored), scored.per)]
