"""Working out, on the host, which rows of a dense operand each device needs from each other one.

A plan is static, so that the leaves of a `ShardedCSR` are its blocks and nothing else. It lists runs
of consecutive rows, and at most so many for a device, which keeps it small for a matrix of any size.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

# Beyond this many runs a device also fetches the shortest gaps between them.
MOST_RUNS = 4096
# An all-gather is one collective and needs no renumbering, so a plan must move at most this share.
_WORTH_PLANNING = 0.75

Pair = tuple[int, int]  # A sender and a receiver.


@dataclasses.dataclass(frozen=True)
class Renumbering:
    """For each device, runs `(start, stop, shift)`: the indices in a run have `shift` added."""

    devices: int
    data: bytes = dataclasses.field(repr=False)  # Unlike an array, it compares and hashes by value.

    @classmethod
    def of(cls, runs: Sequence[np.ndarray], size: int) -> "Renumbering":
        """From each device's runs within `range(size)`, which are sorted and padded here."""
        table = np.full((len(runs), max(1, *map(len, runs)), 3), [size, size, 0], np.int64)
        for row, own in zip(table, runs, strict=True):
            row[: len(own)] = own[np.argsort(own[:, 0])]
        return cls(len(runs), table.tobytes())

    @property
    def table(self) -> np.ndarray:
        return np.frombuffer(self.data, np.int64).reshape(self.devices, -1, 3)

    def inverse(self, size: int) -> "Renumbering":
        """The way back, from results within `range(size)`."""
        used = (runs[runs[:, 0] < runs[:, 1]].T for runs in self.table)
        back = [np.stack([start + by, stop + by, -by], 1) for start, stop, by in used]
        return Renumbering.of(back, size)


@dataclasses.dataclass(frozen=True)
class Round:
    """One permutation of the devices, which moves the part from `start` to `stop` of the halo."""

    pairs: tuple[Pair, ...]
    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class ExchangePlan:
    """A device works on its `owned` rows of the operand, followed by the halo that it receives."""

    owned: int
    rounds: tuple[Round, ...]
    columns: Renumbering  # From the matrix's columns to those rows.
    sent: Renumbering  # From a place in the outgoing halo to one of the device's own rows.

    @property
    def halo(self) -> int:
        return self.rounds[-1].stop if self.rounds else 0


def share_of(size: int, devices: int) -> int:
    """How many of `size` rows each device has. The last devices may have spare ones."""
    return -(-size // devices)


def needed_runs(columns: np.ndarray, device: int, owned: int) -> np.ndarray:
    """Runs `(start, stop)` that cover the `columns` of other devices, each within one device's."""
    remote = np.unique(columns[columns // max(owned, 1) != device]).astype(np.int64)
    if not len(remote):
        return np.zeros((0, 2), np.int64)
    gaps = np.diff(remote) - 1
    # A run ends where its device's columns do, and at the widest gaps.
    breaks = np.diff(remote // owned) > 0
    candidates = np.flatnonzero(gaps)
    widest_first = candidates[np.argsort(-gaps[candidates], kind="stable")]
    breaks[widest_first[: MOST_RUNS - 1]] = True
    starts = remote[np.append(True, breaks)]
    stops = remote[np.append(breaks, True)] + 1
    return np.stack([starts, stops], 1)


def _schedule(sizes: dict[Pair, int], devices: int) -> list[list[Pair]]:
    """Rounds in which a device sends and receives at most once.

    A round is as wide as its largest message, so messages of a like size should share one.
    """

    def distance(pair: Pair) -> int:
        return (pair[1] - pair[0]) % devices

    def total_width(rounds: list[list[Pair]]) -> int:
        return sum(max(sizes[pair] for pair in pairs) for pairs in rounds)

    by_size: list[list[Pair]] = []
    sending: list[set[int]] = [set() for _ in range(devices)]
    receiving: list[set[int]] = [set() for _ in range(devices)]
    for pair in sorted(sizes, key=lambda pair: (-sizes[pair], distance(pair))):
        sender, receiver = pair
        busy = sending[sender] | receiving[receiver]
        free = next(i for i in itertools.count() if i not in busy)
        if free == len(by_size):
            by_size.append([])
        by_size[free].append(pair)
        sending[sender].add(free)
        receiving[receiver].add(free)
    # Where all talk to all, rotations need fewer rounds than the greedy choice.
    rotations = [list(same) for _, same in itertools.groupby(sorted(sizes, key=distance), distance)]
    return min(by_size, rotations, key=total_width)


def make_plan(needs: Sequence[np.ndarray], columns: int) -> ExchangePlan | None:
    """The plan for each device's `needed_runs`, or None if an all-gather is the better way."""
    devices = len(needs)
    owned = share_of(columns, devices)
    if devices == 1 or not columns:
        return None
    messages = {
        (int(sender), receiver): runs[runs[:, 0] // owned == sender]
        for receiver, runs in enumerate(needs)
        for sender in np.unique(runs[:, 0] // owned)
    }
    sizes = {pair: int(np.diff(runs).sum()) for pair, runs in messages.items()}
    own = np.minimum(owned * np.arange(devices + 1), columns)
    read = [[np.array([[start, stop, -start]])] for start, stop in itertools.pairwise(own)]
    sent = [[np.zeros((0, 3), np.int64)] for _ in range(devices)]
    rounds, halo = [], 0
    for pairs in _schedule(sizes, devices):
        for sender, receiver in pairs:
            starts, stops = messages[sender, receiver].T
            ends = halo + np.cumsum(stops - starts)
            places = ends - (stops - starts)
            read[receiver].append(np.stack([starts, stops, owned + places - starts], 1))
            sent[sender].append(np.stack([places, ends, starts - own[sender] - places], 1))
        rounds.append(Round(tuple(pairs), halo, halo + max(sizes[pair] for pair in pairs)))
        halo = rounds[-1].stop
    if halo > _WORTH_PLANNING * (devices - 1) * owned:
        return None
    return ExchangePlan(
        owned,
        tuple(rounds),
        Renumbering.of([np.concatenate(runs) for runs in read], columns),
        Renumbering.of([np.concatenate(runs) for runs in sent], halo),
    )
