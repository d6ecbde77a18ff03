"""From images or embeddings to features. Training, ``predict``, ``embed``, ``adapt`` and ``audit`` all come here."""

import uuid
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from dermtail import notes
from dermtail.cluster import Cluster, current_cluster
from dermtail.data.arrays import Bools, Ints, Pixels
from dermtail.data.images.decoding import ImageInput, UnreadableError, decoding_pool, load_image, name_of, portable
from dermtail.data.images.files import content_hash
from dermtail.data.images.fingerprints import Fingerprints, fingerprint_of
from dermtail.data.kinds import InputKind
from dermtail.explain.cam import Trace
from dermtail.explain.overlay import picture_of
from dermtail.files import in_gib
from dermtail.networks.backbone import Backbone
from dermtail.networks.devices import choose_device
from dermtail.networks.encoder import Encoder, Prepare
from dermtail.networks.runtime import PLAIN_CPU, Runtime, memory_advice

_SHARE_FOR_WEIGHTS = 0.6
_BATCH, _TRACED_BATCH, _RELOADING_BATCH = 64, 16, 512
LESS_MEMORY = "--device cpu, no --explain or, in training, --set size=N; or close whatever else uses it"


@dataclass(frozen=True)
class Slot:
    """An encoder that need not be in memory: how to ``load`` it, what it reads, and the bytes that its weights take."""

    load: Callable[[], Encoder]
    kind: InputKind
    prepare: Prepare
    width: int
    views: range
    nbytes: int = 0

    @staticmethod
    def of(encoder: Encoder, views: range) -> "Slot":
        return Slot(lambda: encoder, encoder.kind, encoder.prepare, encoder.width, views)


@dataclass(frozen=True)
class Extracted:
    """One batch. ``images`` has the positions of the readable ones, which the other fields follow.

    ``features`` has each slot's ``[image, view, width]``, with zeros for the images that it doesn't read.
    """

    images: Ints
    failures: dict[int, UnreadableError]
    features: dict[str, Tensor] = field(default_factory=dict)
    prepared: dict[Prepare, Tensor] = field(default_factory=dict)
    fingerprints: Fingerprints = field(default_factory=lambda: Fingerprints.unknown(0))
    pictures: Sequence[Image.Image] = ()
    traces: dict[str, Trace] = field(default_factory=dict)


@dataclass(frozen=True)
class Extras:
    """``reads`` marks the images of any slot that needs only some. The ``traced`` slots keep a pass for heat maps.

    Without ``prepared``, a cluster does not send the prepared images back.
    """

    reads: Mapping[str, Bools] = field(default_factory=dict)
    fingerprints: bool = False
    traced: Collection[str] = ()
    pictures: bool = False
    prepared: bool = False


@dataclass(frozen=True)
class _Decoded:
    arrays: dict[Prepare, NDArray[Any]]
    digest: str
    fingerprint: Pixels
    picture: Image.Image | None


class Extractor:
    """Each image is decoded once for all the slots. If their weights don't fit, only the ``pinned`` stay loaded.

    Inside ``on_cluster``, the batches run on Ray's workers in this process's precision, unless it ``stays_here``.
    """

    stays_here = False

    def __init__(self, slots: Mapping[str, Slot], runtime: Runtime, pinned: Collection[str] = ()) -> None:
        self.slots, self.runtime = slots, runtime
        self._has_pixels = all(slot.kind.has_pixels for slot in slots.values())
        self._ways = {slot.prepare for slot in slots.values()}
        size = sum(slot.nbytes for slot in slots.values())
        room = min(runtime.free_memory(), PLAIN_CPU.free_memory())  # The weights pass through the host.
        self.loaded = {key: self._load(key) for key in slots if key in pinned or size <= _SHARE_FOR_WEIGHTS * room}
        if len(self.loaded) < len(slots):
            notes.warn(
                f"The networks take {in_gib(size)}, and there is {in_gib(room)} of memory, so most are loaded in turn "
                "for each batch. That is slow for a few images at a time, as in the server or with heat maps."
            )

    def batches(self, images: Sequence[ImageInput], owners: Ints, extras: Extras) -> Iterator[Extracted]:
        return self.run(images, self.cut(owners, extras), extras)

    def cut(self, owners: Ints, extras: Extras) -> list[Ints]:
        """The positions of each batch's images. Those with the same number in ``owners`` stay in one."""
        size = _TRACED_BATCH if extras.traced else _BATCH if len(self.loaded) == len(self.slots) else _RELOADING_BATCH
        return _in_batches(owners, size)

    def run(
        self, images: Sequence[ImageInput], batches: Sequence[Ints], extras: Extras
    ) -> Generator[Extracted, None, None]:
        if (cluster := current_cluster()) and self._has_pixels and not (self.stays_here or extras.pictures):
            return self._run_on(cluster, images, batches, extras)
        return self._run_here(images, batches, extras)

    def _run_on(
        self, cluster: Cluster, images: Sequence[ImageInput], batches: Sequence[Ints], extras: Extras
    ) -> Generator[Extracted, None, None]:
        """The networks and the files' bytes are sent, so the workers need none of this machine's files."""
        if not batches:
            return
        name, slots, unread = uuid.uuid4().hex, {}, {}
        for key, slot in self.slots.items():
            shared = cluster.share((self.loaded[key] if key in self.loaded else slot.load()).portable())
            slots[key] = replace(slot, load=partial(_received, shared))

        def sent(at: int) -> ImageInput:
            try:
                return portable(images[at])
            except UnreadableError as error:
                unread[at] = error.cause
                return b""

        def order(rows: Ints) -> _Order:
            own = replace(extras, reads={key: each[rows] for key, each in extras.reads.items()})
            return _Order(name, slots, cluster.device, self.runtime.dtype, list(map(sent, rows.tolist())), own)

        for rows, (batch, causes, warnings) in zip(batches, cluster.map(_carry_out, map(order, batches)), strict=True):
            for text in warnings.warnings:
                notes.warn(text, warnings.public.get(text, False))
            failed = {int(rows[at]): cause for at, cause in causes.items()}
            failures = {at: UnreadableError(name_of(images[at]), unread.get(at, cause)) for at, cause in failed.items()}
            yield replace(batch, images=rows[batch.images], failures=failures)

    def _run_here(
        self, images: Sequence[ImageInput], batches: Sequence[Ints], extras: Extras
    ) -> Generator[Extracted, None, None]:
        with decoding_pool() as pool:

            @lru_cache(2)
            def started(number: int) -> dict[int, Future[_Decoded | UnreadableError]]:
                rows = batches[number].tolist() if number < len(batches) else []
                return {at: pool.submit(self._decode, images[at], extras) for at in rows}

            for number in range(len(batches)):
                decoded = {at: future.result() for at, future in started(number).items()}
                if self.runtime.accelerated:  # On a CPU, decoding ahead would only take cores from the networks.
                    started(number + 1)
                with memory_advice(LESS_MEMORY), self.runtime.configured():
                    batch = self._encode(decoded, extras)
                yield batch

    def _load(self, key: str) -> Encoder:
        with memory_advice(LESS_MEMORY):
            return self.runtime.place(self.slots[key].load())

    def _decode(self, given: ImageInput, extras: Extras) -> _Decoded | UnreadableError:
        digest, fingerprint = "", Fingerprints.unknown(1).perceptual[0]
        try:
            image = load_image(given) if self._has_pixels else None
            if extras.fingerprints and not isinstance(given, Image.Image):
                digest = content_hash(given)
        except UnreadableError as error:
            return error.with_traceback(None)
        if image is None:
            return _Decoded({way: way(given) for way in self._ways}, digest, fingerprint, None)
        if extras.fingerprints:
            digest, fingerprint = digest or content_hash(image), fingerprint_of(image)
        picture = picture_of(image) if extras.pictures else None
        return _Decoded({way: way(image) for way in self._ways}, digest, fingerprint, picture)

    @torch.no_grad()
    def _encode(self, decoded: Mapping[int, _Decoded | UnreadableError], extras: Extras) -> Extracted:
        failures = {at: each for at, each in decoded.items() if isinstance(each, UnreadableError)}
        good = [each for each in decoded.values() if isinstance(each, _Decoded)]
        images = np.array([at for at in decoded if at not in failures], np.int64)
        if not good:
            return Extracted(images, failures)
        send, features, traces = self.runtime.send, {}, {}
        prepared = {way: send(torch.from_numpy(np.stack([each.arrays[way] for each in good]))) for way in self._ways}
        for key, slot in self.slots.items():
            given, views = prepared[slot.prepare], slot.views
            features[key] = torch.zeros(len(good), len(views), slot.width, device=given.device)
            if key in extras.traced:
                traces[key] = Trace(cast(Backbone, self.loaded[key]), given, self.runtime)
                features[key][:, 0], views = traces[key].features, views[1:]
            rows = np.flatnonzero(extras.reads[key][images]) if key in extras.reads else np.arange(len(good))
            if len(rows) and views:
                encoder = self.loaded[key] if key in self.loaded else self._load(key)
                features[key][rows, -len(views) :] = encoder.encode(given[rows], views, self.runtime)
                del encoder
        fingerprints = Fingerprints(tuple(each.digest for each in good), np.stack([each.fingerprint for each in good]))
        pictures = [each.picture for each in good if each.picture]
        return Extracted(images, failures, features, prepared, fingerprints, pictures, traces)


@dataclass(frozen=True)
class _Order:
    """One batch for a worker, which keeps the extractor of this ``name`` loaded for the next."""

    name: str
    slots: Mapping[str, Slot]
    device: str
    dtype: torch.dtype
    images: Sequence[ImageInput]
    extras: Extras


_on_this_worker: dict[str, Extractor] = {}


def _received(fetch: Callable[[], Callable[[], Encoder]]) -> Encoder:
    return fetch()()


def _carry_out(order: _Order) -> tuple[Extracted, dict[int, str], notes.Notes]:
    """The batch, the causes of its failures, and its warnings."""
    with notes.gathering(quiet=True) as said:
        if order.name not in _on_this_worker:
            _on_this_worker.clear()
            _on_this_worker[order.name] = Extractor(order.slots, Runtime(choose_device(order.device), order.dtype))
        (batch,) = _on_this_worker[order.name].run(order.images, [np.arange(len(order.images))], order.extras)
    features = {key: each.cpu() for key, each in batch.features.items()}
    prepared = {way: each.cpu() if order.extras.prepared else torch.empty(0) for way, each in batch.prepared.items()}
    causes = {at: fault.cause for at, fault in batch.failures.items()}
    return replace(batch, failures={}, features=features, prepared=prepared), causes, said


def _in_batches(owners: Ints, size: int) -> list[Ints]:
    """The positions by owner, cut before the first new owner after each ``size`` of them."""
    order, cuts = np.argsort(owners, kind="stable"), [0]
    for start in (np.flatnonzero(np.diff(owners[order])) + 1).tolist():
        if start - cuts[-1] >= size:
            cuts.append(start)
    return np.split(order, cuts[1:]) if len(order) else []
