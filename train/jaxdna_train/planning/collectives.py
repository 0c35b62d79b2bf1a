"""The collectives of a compiled program, from its HLO text: JAX exposes their shapes in no other way."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# The bytes that each of n devices sends, for each byte of its operands.
_SENT = {
    "all-gather": lambda n: n - 1,
    "reduce-scatter": lambda n: (n - 1) / n,
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "all-to-all": lambda n: (n - 1) / n,
    "ragged-all-to-all": lambda n: (n - 1) / n,
    "collective-permute": lambda n: 1,
    "collective-broadcast": lambda n: 1,
}
_COMPUTATION = re.compile(r"(ENTRY )?%(\S+) \(")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.+?) ([a-z][\w-]*)\((.*?)\)(, .*)?$")
_ARRAY = re.compile(r"([a-z]\w*)\[([\d,]*)\]")
_CALLEES = re.compile(
    r"\b(?:body|calls|to_apply|(?:true|false)_computation|branch_computations)=(\{.*?\}|\S+)"
)
_IOTA = r"\[([\d,]+)\](?:T\(([\d,]+)\))?"


class Operand(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * (int(bits[0]) if bits else 8) // 8


@dataclasses.dataclass(frozen=True)
class Collective:
    kind: str
    operands: tuple[Operand, ...]
    """What each device puts in."""
    group: tuple[int, ...]
    """One of the sets of devices that take part together, by their places in the mesh."""
    runs: int
    """How often a step runs it, with one turn of each loop whose length depends on the data."""
    depends_on_data: bool
    """Whether it is in such a loop or in a branch, as the experts' exchanges after the first are."""

    @property
    def bytes_sent(self) -> float:
        """By each device in a step."""
        return self.runs * _SENT[self.kind](len(self.group)) * sum(operand.bytes for operand in self.operands)

    def share_between_hosts(self, hosts: Sequence[int]) -> float:
        """Of `bytes_sent`. `hosts` has the host of each place in the mesh."""
        size = len(self.group)
        near = max(collections.Counter(hosts[place] for place in self.group).values())
        if near == size:
            return 0.0
        # A ring leaves each host once, and NCCL lays its rings over all of the host's adapters.
        return (size - near) / (size - 1) if "all-to-all" in self.kind else 1 / near


class _Instruction(NamedTuple):
    shape: str
    opcode: str
    operands: str
    attributes: str


def find_collectives(hlo: str, devices: int) -> list[Collective]:
    """`hlo` is the `as_text()` of a program that was compiled for so many devices."""
    computations: dict[str, dict[str, _Instruction]] = {}
    for line in hlo.splitlines():
        if header := _COMPUTATION.match(line):
            body = computations["ENTRY" if header[1] else header[2]] = {}
        elif found := _INSTRUCTION.match(line):
            body[found[1]] = _Instruction(*found.groups("")[1:])

    def within(name: str, runs: int, depends_on_data: bool) -> Iterator[Collective]:
        body = computations[name]
        for instruction in body.values():
            kind, attributes = instruction.opcode.removesuffix("-start"), instruction.attributes
            if kind in _SENT:
                shapes = " ".join(body[operand].shape for operand in _names(instruction.operands))
                operands = tuple(Operand(dtype, _numbers(sizes)) for dtype, sizes in _ARRAY.findall(shapes))
                group = first_group(attributes, devices)
                yield Collective(kind, operands, group, runs, depends_on_data)
            elif kind not in ("async-update", "async-done"):
                trips = re.search(r'"known_trip_count":\{(?:"n":"(\d+)")?\}', attributes)
                open_ended = kind == "conditional" or (kind == "while" and not trips)
                repeats = int(trips[1] or 0) if trips else 1
                for callee in _names(" ".join(_CALLEES.findall(attributes))):
                    yield from within(callee, runs * repeats, depends_on_data or open_ended)

    return [found for found in within("ENTRY", 1, False) if len(found.group) > 1 and found.runs]


def first_group(attributes: str, devices: int) -> tuple[int, ...]:
    """Reads the three ways in which XLA prints `replica_groups`, and a permutation's pairs."""
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", attributes):
        return _numbers(listed[1])
    if iota := re.search(rf"replica_groups=\[\d+,(\d+)\]<={_IOTA}", attributes):
        return tuple(_iota(iota[2], iota[3])[: int(iota[1])].tolist())
    if mesh := re.search(r"replica_groups=mesh\[(.*?)\](?:, device_ids=\((.*?)\))? \{(.*?)\}", attributes):
        return _group_along_axes(mesh[1], mesh[2], mesh[3], devices)
    if pairs := re.search(r"source_target_pairs=\{(\{.*?\})\}", attributes):
        return max(map(_numbers, pairs[1].split("},{")), key=lambda pair: abs(pair[0] - pair[1]))
    return tuple(range(devices))


def _group_along_axes(axes: str, order: str | None, chosen: str, devices: int) -> tuple[int, ...]:
    sizes = {name: int(size) for name, size in re.findall(r"'(.*?)'=(\d+)", axes)}
    iota = order and re.fullmatch(_IOTA, order)
    places = _iota(iota[1], iota[2]) if iota else np.array(_numbers(order) if order else range(devices))
    members = {name: np.zeros(1, int) for name in sizes}
    # `'x':(a)b` is the part of size b of the axis x that follows a part of size a.
    for name, before, own in re.findall(r"'(.*?)'(?::\((\d+)\)(\d+))?", chosen):
        size = int(own or sizes[name])
        stride = sizes[name] // (int(before or 1) * size)
        members[name] = np.add.outer(members[name], stride * np.arange(size)).ravel()
    return tuple(places.reshape(*sizes.values())[np.ix_(*members.values())].ravel().tolist())


def _iota(sizes: str, transposition: str | None) -> np.ndarray:
    places = np.arange(math.prod(_numbers(sizes))).reshape(_numbers(sizes))
    return (places.transpose(_numbers(transposition)) if transposition else places).ravel()


def _names(text: str) -> list[str]:
    return re.findall(r"%([\w.-]+)", text)


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))
