"""The owner of everything that one layer holds for cuDNN."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NoReturn, Self

from rnnkit import checks
from rnnkit.cuda.backend import BatchKey, Prepared
from rnnkit.cuda.cudnn import algorithms, api
from rnnkit.cuda.cudnn.descriptors import Algorithm, Rnn, Shape
from rnnkit.cuda.cudnn.handle import Entry, Handle, TrainingEntry
from rnnkit.cuda.cudnn.weights import WeightSpace
from rnnkit.cuda.device import Device
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.queue import Queue
from rnnkit.network import Network


class CudnnRNNCache:
    """Owns a layer's cuDNN handle, its weights in cuDNN's layout, and the descriptors of recent batch shapes.

    `close()`, leaving a `with` block and garbage collection each release all of that, exactly once; a call under
    way keeps what it uses until it returns, and a later call acquires it again. Beyond `max_entries` shapes, the
    least recently used goes.
    """

    def __init__(self, max_entries: int = 16) -> None:
        self._lock = threading.RLock()
        self._handle: Handle | None = None
        self._entries: OrderedDict[tuple[Rnn, Shape, bool], Entry | TrainingEntry] = OrderedDict()
        self._network: Network | None = None
        self._weights: dict[Sequence[int], tuple[WeightSpace, Memory | None]] = {}  # of that network
        self._latest: tuple[BatchKey, Network, Prepared] | None = None  # of the most recently used entry
        self._hits = self._misses = self._evictions = 0
        self.max_entries = max_entries

    @property
    def max_entries(self) -> int:
        return self._max_entries

    @max_entries.setter
    def max_entries(self, limit: int) -> None:
        with self._lock:
            self._max_entries = checks.integer("max_entries", limit, 1)
            self._evict()

    def entry(self, device: Device, rnn: Rnn, shape: Shape) -> Entry:
        """The entry with the best algorithm that cuDNN accepts. The device's context must be current."""
        with self._lock:
            return self._find((rnn, shape, False)) or self._add(
                device, rnn, shape, algorithms.candidates(rnn, shape, device)
            )

    def training_entry(self, device: Device, rnn: Rnn, shape: Shape) -> TrainingEntry:
        """With the plain algorithm: another might be refused only going backwards, when it is too late to change."""
        key = (rnn, shape, True)
        with self._lock:
            entry: TrainingEntry | None = self._find(key)
            if entry is None:
                entry = self._entries[key] = TrainingEntry(self._open(device), rnn, Algorithm.STANDARD, shape)
                self._evict()
            return entry

    def fall_back(self, device: Device, rnn: Rnn, shape: Shape) -> Entry:
        """Replace an entry whose algorithm cuDNN refused only when it came to run it."""
        with self._lock:
            return self._add(device, rnn, shape, [Algorithm.STANDARD])

    def weights(
        self, queue: Queue, rnn: Rnn, network: Network, parts: Sequence[int]
    ) -> tuple[WeightSpace, Memory | None]:
        """How `rnn` takes these parts of `network`, and those if it has weights. Any other network's are dropped."""
        with self._lock:
            if network is not self._network:
                self._network, self._weights = network, {}
            if parts not in self._weights:
                space = WeightSpace(queue, self._open(queue.device), rnn, network, parts)
                self._weights[parts] = space, None if network.weights is None else space.upload(queue.device, network)
            return self._weights[parts]

    def keep_latest(self, rnn: Rnn, shape: Shape, batch: BatchKey, network: Network, prepared: Prepared) -> None:
        """Let `latest` give the call that has just run, until another entry is used."""
        with self._lock:
            if (rnn, shape, False) in self._entries:
                self._entries.move_to_end((rnn, shape, False))
                self._latest = (batch, network, prepared)

    def latest(self, batch: BatchKey, network: Network) -> Prepared | None:
        latest = self._latest
        if latest is None or latest[0] != batch or latest[1] is not network:
            return None
        self._hits += 1
        return latest[2]

    def drop_weights(self) -> None:
        with self._lock:
            self._network, self._weights, self._latest = None, {}, None

    def _find(self, key: tuple[Rnn, Shape, bool]) -> Any:
        """The entry for inference or for training, as the key's last item says, or None."""
        self._latest = None
        if key not in self._entries:
            self._misses += 1
            return None
        self._hits += 1
        self._entries.move_to_end(key)
        return self._entries[key]

    def _open(self, device: Device) -> Handle:
        self._handle = self._handle or Handle(device)
        return self._handle

    def _add(self, device: Device, rnn: Rnn, shape: Shape, candidates: list[Algorithm]) -> Entry:
        try:
            entry = Entry(self._open(device), rnn, candidates[0], shape)
        except api.NotSupportedError:
            if len(candidates) == 1:
                raise
            return self._add(device, rnn, shape, candidates[1:])
        self._entries[rnn, shape, False] = entry
        self._evict()
        return entry

    def _evict(self) -> None:
        while len(self._entries) > self._max_entries:
            self._entries.popitem(last=False)
            self._evictions += 1

    def stats(self) -> dict[str, int]:
        """The entries held now, and the hits, misses and evictions so far."""
        with self._lock:
            return {"entries": len(self), "hits": self._hits, "misses": self._misses, "evictions": self._evictions}

    def close(self) -> None:
        with self._lock:
            self._entries.clear()
            self.drop_weights()
            self._handle = None

    def __len__(self) -> int:
        return len(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a CudnnRNNCache owns its handles, and cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"CudnnRNNCache(max_entries={self._max_entries}, entries={len(self)})"
