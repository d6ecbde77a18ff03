"""For a dry run: whether each backbone can be had, and how much memory fine-tuning it would take."""

from dataclasses import dataclass, replace

from dermtail import notes
from dermtail.errors import UnreachableError
from dermtail.networks.loading.factory import check_backbone, create_without_weights
from dermtail.networks.runtime import PLAIN_CPU, Runtime
from dermtail.training.memory import MemoryNeed, MemoryPlan, memory_need
from dermtail.training.recipe import Recipe


@dataclass(frozen=True)
class MemberMemory:
    """Estimated bytes: what it ``needs`` as the recipe has it, and what it ``takes`` with the ``saving`` that fits."""

    needs: int
    takes: int
    saving: MemoryPlan


def check_backbones(recipe: Recipe) -> None:
    """Of a model on the Hub, only the configuration is fetched."""
    requests = (member.backbone_request() for member in recipe.members.values() if member.has_backbone)
    for request in dict.fromkeys(requests):
        try:
            check_backbone(request)
        except UnreachableError:
            notes.warn(f"The Hub can't be reached from here, so the backbone '{request.name}' was not checked.")


def forecast_memory(recipe: Recipe, n_rows: int, runtime: Runtime, room: float) -> dict[str, MemberMemory]:
    """For each fine-tuned member whose architecture is at hand."""
    needs, found, plain = dict[object, MemoryNeed](), {}, MemoryPlan(pieces=recipe.run.accumulation)
    for name, member in recipe.members.items():
        if member.frozen or not member.has_backbone:
            continue
        key = (member.backbone_request(), member.optimizer, bool(member.ema_decay), member.top_blocks, member.lora_rank)
        if key not in needs:
            try:
                with PLAIN_CPU.seeded(0):
                    needs[key] = memory_need(create_without_weights(key[0]), member, 1, runtime.dtype)
            except UnreachableError:
                continue
        need = replace(needs[key], batch=min(member.batch_size, n_rows))
        saving = need.plans(room, plain.pieces)[0]
        found[name] = MemberMemory(need.bytes(plain), need.bytes(saving), saving)
    return found
