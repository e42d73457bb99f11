"""Settles which nodes of one subgraph the driver runs, in which forms, and in which partitions."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

from nnapi_py import DriverError
from nnapi_py.codes import Op
from nnapi_py.spec import Extension, ModelSpec

from ..framework import Partition
from ..mapping.fragment import CONVERT, Slot
from ..mapping.link import Segment
from ..mapping.refusal import Kind, Refusal
from ..mapping.target import operation_keys
from .compiler import Compiler, is_about_the_model
from .grouping import Grouping
from .lowering import Lowering
from .plan import PartitionPlan
from .variables import STATE_OPS

_NO_CONVERSION = Refusal(
    Kind.UNSUPPORTED_BY_DEVICE, "the device can't convert between its type and that of a neighbouring node"
)


class Negotiation:
    """Offers the driver each partition, and maps again the nodes that it refuses, until it refuses none."""

    def __init__(self, compiler: Compiler, lowering: Lowering, group: Grouping) -> None:
        self.lowering, self._compiler, self._group = lowering, compiler, group
        self._driver = compiler.driver
        self._asks = self._driver.check_mode != "none"
        #: The partitions so far, in execution order, each as one model.
        self._segments: dict[Partition, Segment] = {}
        #: Those that the driver has said it supports, and for those that it has compiled, the parts.
        self._supported: set[Partition] = set()
        self._compiled: dict[Partition, tuple[list[Segment], str]] = {}
        #: Whether no node has changed since the partitions were made.
        self._is_current = False
        #: For each refusal of an operation that a pass made, its node and its key.
        self._refused_once: set[tuple[int, Hashable]] = set()

    def settle(self, *, ask: bool = False) -> None:
        """Go on until every partition is one that the driver supports, and that the options allow.

        ask: do ask the driver, though its options say to do that only after a compilation fails.
        """
        self._asks |= ask
        while self._regroup() or self._check_support() or self._check_conversions() or self._drop_unwanted():
            pass

    def compile(self) -> bool:
        """Compile every partition. False if nodes had to change, so that `settle` must come again."""
        for partition, segment in list(self._segments.items()):
            if partition not in self._compiled and (partition in self._supported or not self._asks):
                failures: list[str] = []
                segments = self._compile(segment, set(partition.outputs), failures)
                if segments is None:
                    self._forget(partition)
                else:
                    count = sum(part.computes for part in segments)
                    note = f"was split in {count}, because {failures[0]}" if count > 1 else ""
                    self._compiled[partition] = segments, note
        return len(self._compiled) == len(self._segments) and self._is_current

    def partitions(self) -> tuple[PartitionPlan, ...]:
        """What has been settled."""
        plans, name_of = [], self.lowering.target.table.name_of
        for partition, whole in self._segments.items():
            segments, note = self._compiled.get(partition, ([whole], ""))
            names: dict[int, list[str]] = {}
            for segment in segments:
                for operation, node in zip(segment.spec.operations, segment.owners):
                    names.setdefault(node, []).append(name_of(operation.code))
            operations = {node: tuple(own) for node, own in names.items()}
            plans.append(PartitionPlan(*partition, tuple(segments), operations, note))
        return tuple(plans)

    def _regroup(self) -> bool:
        """Group the mapped nodes. True if that parted a rewrite's nodes, which are then mapped one by one."""
        lowering = self.lowering
        partitions = self._grouped(lowering.fragments)
        if lowering.matches:
            places = {node: place for place, partition in enumerate(partitions) for node in partition.nodes}
            parted = [
                last for last, match in lowering.matches.items() if len({*map(places.get, match.nodes)}) > 1
            ]
            for last in parted:
                lowering.split_match(last, "its nodes fall into different partitions")
            if parted:
                self._forget(*self._segments)
                return True
        self._forget(*self._segments.keys() - set(partitions))
        self._segments = {
            part: self._segments.get(part) or lowering.link(part.nodes, set(part.outputs))
            for part in partitions
        }
        self._is_current = True
        return False

    def _grouped(self, nodes: Collection[int]) -> Sequence[Partition]:
        return self._group(nodes, self.lowering.folded.intersection(nodes) if self.lowering.refusals else ())

    def _forget(self, *partitions: Partition) -> None:
        """Take note that the nodes of these partitions have changed."""
        for partition in partitions:
            del self._segments[partition]
            self._supported.discard(partition)
            self._compiled.pop(partition, None)
            self._is_current = False

    def _check_support(self) -> bool:
        """Ask about each new partition. True if the driver refused anything."""
        for partition, segment in list(self._segments.items()):
            if partition not in self._supported:
                if self._refuses(segment):
                    self._forget(partition)
                elif self._asks:
                    self._supported.add(partition)
        return not self._is_current

    def _refuses(self, segment: Segment) -> bool:
        """Map again each node of a segment whose form the driver refuses. True if there was one."""
        if self._driver.check_mode != "per_node" or not self._asks:
            try:
                return self._ask(segment) or self._reaches_older_device(segment)
            except DriverError as error:
                if not is_about_the_model(error) or len(set(segment.owners)) == 1:
                    refusal = Refusal(Kind.UNSUPPORTED_BY_DEVICE, f"the support query failed: {error}")
                    return self._blame(segment, error, refusal)
        refused = False
        for alone in [self._alone(node) for node in dict.fromkeys(segment.owners)]:
            try:
                refused |= self._ask(alone)
            except DriverError as error:
                refusal = Refusal(Kind.UNSUPPORTED_BY_DEVICE, f"the support query failed: {error}")
                refused = self._blame(alone, error, refusal)
        return refused

    def _ask(self, segment: Segment) -> bool:
        segment, lowering = _without_conversions(segment), self.lowering
        if not segment.computes:
            return False
        refusals = self._compiler.refusals(segment.spec, ask=self._asks)
        by_node = {segment.owners[position]: position for position in reversed(refusals)}
        for node, position in sorted(by_node.items()):
            if lowering.is_refused(node):
                lowering.map_again(node)
            elif (refused := (node, operation_keys(segment.spec)[position])) not in self._refused_once:
                self._refused_once.add(refused)  # a pass made the operation, and will now try not to
            else:
                name = lowering.target.table.name_of(segment.spec.operations[position].code)
                lowering.avoid(node, [name], refusals[position])
        return bool(refusals)

    def _reaches_older_device(self, segment: Segment) -> bool:
        """Refuse a form that is right only on the newest device, if the runtime could give it to another."""
        refusal = Refusal(
            Kind.UNSUPPORTED_ANDROID_VERSION,
            "a device of a lower feature level claims its operations, and may give them another meaning",
            "accelerator_name, to choose the newer device",
        )
        exposed = [
            node
            for node in sorted(self.lowering.for_newest.intersection(segment.owners))
            if self._compiler.older_devices_claim(_without_conversions(self._alone(node)).spec)
        ]
        for node in exposed:
            self.lowering.refuse(node, refusal)
        return bool(exposed)

    def _alone(self, node: int) -> Segment:
        return self.lowering.link([node], [port.slot for port in self.lowering.fragments[node].writes])

    def _blame(self, segment: Segment, error: DriverError, refusal: Refusal) -> bool:
        """After a failure, map a lone node again without its most unusual operation, or refuse the nodes."""
        codes = {operation.code for operation in segment.spec.operations}
        own = [code for code in codes if isinstance(code, Extension) or code not in Op.__members__.values()]
        suspects = sorted(map(self.lowering.target.table.name_of, own or (codes if len(codes) == 1 else ())))
        for node in dict.fromkeys(segment.owners):
            if is_about_the_model(error):
                self.lowering.avoid(node, suspects, refusal)
            else:
                self._refuse([node], refusal)
        return True

    def _check_conversions(self) -> bool:
        """Map again the nodes around each conversion left inside a partition. True if there is one."""
        lowering = self.lowering
        for partition, segment in list(self._segments.items()):
            operations = segment.spec.operations
            stuck = [position for position, operation in enumerate(operations) if operation.code is CONVERT]
            if not stuck:
                continue
            keys, changed = operation_keys(segment.spec), set[int]()
            writers = {
                i: position for position, operation in enumerate(operations) for i in operation.outputs
            }
            for position in stuck:
                node, earlier = (
                    segment.owners[position],
                    writers.get(operations[position].inputs[0], position),
                )
                source, name = (
                    segment.owners[earlier],
                    lowering.target.table.name_of(operations[earlier].code),
                )
                if changed.isdisjoint((node, source)):
                    if source != node and lowering.try_converting(source, name, _NO_CONVERSION):
                        changed.add(source)
                    else:
                        unwanted = keys[position], lowering.target.table.name_of(CONVERT)
                        lowering.avoid(node, unwanted, _NO_CONVERSION)
                        changed.add(node)
            self._forget(partition)
        return not self._is_current

    def _drop_unwanted(self) -> bool:
        """Leave to the CPU each partition that would only copy its inputs, or that is over a limit."""
        lowering, options = self.lowering, self._driver.options
        nodes, most, least = (
            lowering.subgraph.nodes,
            options.max_delegated_partitions,
            options.min_nodes_per_partition,
        )
        idle = [
            partition
            for partition, segment in self._segments.items()
            if lowering.refusals
            and not segment.computes
            and all(nodes[i].op not in STATE_OPS for i in partition.nodes)
        ]
        sizes = {part: len(set(part.nodes) - lowering.folded) for part in self._segments if most or least}
        small = [part for part, size in sizes.items() if size < least]
        surplus = sorted(sizes, key=sizes.__getitem__, reverse=True)[most:] if most else []
        for partitions, kind, reason in (
            (idle, Kind.NEEDED_ON_CPU, "alone, it gives the driver nothing to compute"),
            (
                small,
                Kind.PARTITION_LIMIT,
                f"its partition has fewer than min_nodes_per_partition={least} nodes",
            ),
            (
                surplus,
                Kind.PARTITION_LIMIT,
                f"its partition is not among the max_delegated_partitions={most} largest",
            ),
        ):
            # Folded nodes stay mapped, as they may find a place in another partition.
            if dropped := [node for part in partitions for node in part.nodes if node not in lowering.folded]:
                self._refuse(dropped, Refusal(kind, reason))
                return True
        return False

    def _refuse(self, nodes: Iterable[int], refusal: Refusal) -> None:
        """Leave nodes on the CPU, with all the others of any rewrite's match that they end."""
        lowering = self.lowering
        for node in nodes:
            match = lowering.matches.pop(node, None)
            for member in match.nodes if match else [node]:
                lowering.refuse(member, refusal)

    def _compile(
        self, segment: Segment, wanted: Collection[Slot], failures: list[str]
    ) -> list[Segment] | None:
        """The segment, or its parts if only those compile. None if some of its nodes had to change."""
        compiler, computing = self._compiler, sorted(set(segment.owners))
        if not segment.computes or self._driver.runtime is None:
            return [segment]
        failure = remembered = (compiler.recall(segment.spec, "too large") or b"").decode()
        if not remembered:
            try:
                compiler.compile(segment.spec)
                return [segment]
            except DriverError as error:
                failure = str(error)
                if not self._asks and is_about_the_model(error):
                    self._asks = True
                    return None
                if len(computing) == 1 or not is_about_the_model(error):
                    self._blame(segment, error, Refusal(Kind.COMPILATION_FAILED, failure))
                    return None
        failures.append(failure)
        halves = self._halves(segment, computing[len(computing) // 2], wanted)
        if any(operation.code is CONVERT for half, _ in halves for operation in half.spec.operations):
            self._refuse(computing[-1:], Refusal(Kind.COMPILATION_FAILED, failure))
            return None
        parts = [self._compile(half, leaving, failures) for half, leaving in halves]
        if parts[0] is None or parts[1] is None:
            return None
        if self._driver.cache is not None and not remembered:
            # The driver is evidently well now. Only a failure that it repeats is worth keeping.
            try:
                compiler.compile(segment.spec)
                return [segment]
            except DriverError as error:
                if is_about_the_model(error):
                    compiler.remember(segment.spec, "too large", failure.encode())
        return parts[0] + parts[1]

    def _halves(
        self, segment: Segment, node: int, wanted: Collection[Slot]
    ) -> list[tuple[Segment, Collection[Slot]]]:
        """The nodes before `node`, and the rest, each as a segment with the slots that must leave it."""
        cut = segment.nodes.index(node)
        head, tail, lowering = segment.nodes[:cut], segment.nodes[cut:], self.lowering
        passed = {port.slot for index in tail for port in lowering.fragments[index].reads}.union(wanted)
        return [(lowering.link(head, passed), passed), (lowering.link(tail, wanted), wanted)]


def _without_conversions(segment: Segment) -> Segment:
    """A segment that can be put to a driver: each conversion's source leaves it, and its result enters."""
    spec = segment.spec
    conversions = [operation for operation in spec.operations if operation.code is CONVERT]
    if not conversions:
        return segment
    kept = [pair for pair in zip(spec.operations, segment.owners) if pair[0].code is not CONVERT]
    written = {index for operation, _ in kept for index in operation.outputs}
    leaving = dict.fromkeys([*spec.outputs, *(operation.inputs[0] for operation in conversions)])
    cut: ModelSpec = replace(
        spec,
        operations=[operation for operation, _ in kept],
        inputs=[*spec.inputs, *(operation.outputs[0] for operation in conversions)],
        outputs=[index for index in leaving if index in written],
    )
    return segment._replace(spec=cut, owners=tuple(owner for _, owner in kept))
