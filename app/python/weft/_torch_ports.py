"""How the arguments and the results of a graph from Dynamo map to the ports of a library.

A port is a row-major tensor with memory of its own. PyTorch's tensors may have their axes in any order in memory, may
be views of each other, and may be changed in place. So a port holds a tensor's memory in the order of that memory,
and each result is made from a port, or from an argument, as a view.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch


class Unsuitable(Exception):
    """Why a graph stays in PyTorch."""


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _varies(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _hints(sizes: Sequence[Any]) -> list[Any]:
    """Their values in the call that was traced; None for one that follows from data."""
    return [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]


def _memory(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


def _dense_order(tensor: Any) -> list[int] | None:
    """The axes from the outermost in memory, if the tensor has neither gaps nor repeats."""
    sizes, strides = _hints(tensor.shape), _hints(tensor.stride())
    axes = list(range(len(sizes)))
    if None in sizes + strides or 0 in sizes:
        return axes
    moving = iter(sorted((axis for axis in axes if sizes[axis] > 1), key=lambda axis: -strides[axis]))
    order = [next(moving) if sizes[axis] > 1 else axis for axis in axes]
    step = 1
    for axis in reversed(order):
        if sizes[axis] > 1 and strides[axis] != step:
            return None
        step *= sizes[axis]
    return order


class _Order(NamedTuple):
    """Permutations between a tensor's axes and its port's. Both are empty if there is no difference."""

    to_port: tuple[int, ...]
    from_port: tuple[int, ...]

    @staticmethod
    def of(tensor: Any) -> "_Order":
        order = _dense_order(tensor) or []
        if order == sorted(order):
            return _Order((), ())
        return _Order(tuple(order), tuple(map(order.index, range(len(order)))))


def _permuted(tensor: Any, axes: Sequence[int]) -> Any:
    return tensor.permute(axes) if axes else tensor


class _Result(NamedTuple):
    base: int | None  # Among the graph's arguments, followed by the library's outputs. None for a number.
    view: Any = None  # For a view, its sizes, strides and offset from the base's. For a number, that.


class Ports:
    """Made while Dynamo's examples of each node's value are there."""

    def __init__(self, module: Any) -> None:
        nodes = module.graph.find_nodes(op="placeholder")
        examples = list(map(_example, nodes))
        self.count = len(nodes)
        self.inputs = {i: _Order.of(each) for i, each in enumerate(examples) if isinstance(each, torch.Tensor)}
        self.changed = [i for i in self.inputs if not examples[i].is_inference() and examples[i]._version > 0]
        # Where each varying size is found: an input, and its axis.
        self.axes = {
            (i, axis): _expression(size)
            for i in self.inputs
            for axis, size in enumerate(examples[i].shape)
            if _varies(size)
        }
        places = {expression: place for place, expression in self.axes.items()}
        self.scalars = {i: _expression(each) for i, each in enumerate(examples) if i not in self.inputs}
        self.sizes = {i: places[each] for i, each in self.scalars.items() if each in places}
        self.numbers = [i for i in self.scalars if i not in self.sizes]  # A library is compiled for their values.

        self.outputs: list[Any] = []  # The nodes whose values the library returns.
        self.results = self._plan_results(module.graph, nodes)
        self.outputs += [nodes[i] for i in self.changed]
        self.orders = [_Order.of(_example(node)) for node in self.outputs]
        self._views = functools.lru_cache(256)(self._evaluate_views)
        self._is_plain = not self.changed and all(result.view is None for result in self.results)

        graph, copies = torch.fx.Graph(), {}  # type: ignore[var-annotated]
        graph.graph_copy(module.graph, copies)
        graph.output(tuple(copies[node] for node in self.outputs))
        self.core = torch.fx.GraphModule(module, graph)

    def _plan_results(self, graph: Any, arguments: list[Any]) -> list[_Result]:
        owners: dict[int, Any] = {}
        for node in graph.nodes:
            if isinstance(_example(node), torch.Tensor):
                owners.setdefault(_memory(_example(node)), node)
        returned = graph.output_node().args[0]
        memories = [_memory(each) for each in map(_example, returned) if isinstance(each, torch.Tensor)]
        results = []
        for node in returned:
            value = _example(node)
            if isinstance(value, int | torch.SymInt):
                results.append(_Result(None, _expression(value)))
                continue
            if not isinstance(value, torch.Tensor):
                raise Unsuitable(f"it returns a {type(value).__name__}")
            owner = owners[_memory(value)]
            if owner.op == "get_attr":
                raise Unsuitable("it returns a view of a weight")
            if owner not in arguments and memories.count(_memory(value)) == 1:
                owner = node
            if owner not in arguments + self.outputs:
                self.outputs.append(owner)
            base = (arguments + self.outputs).index(owner)
            results.append(_Result(base, None if owner is node else self._view_of(value, owner)))
        return results

    @staticmethod
    def _view_of(value: Any, owner: Any) -> Any:
        base = _example(owner)
        offset = value.storage_offset() - base.storage_offset()
        size, memory = _hints([base.numel() * base.element_size(), base.untyped_storage().nbytes()])
        holds_all = _dense_order(base) is not None and size == memory
        if value.dtype != base.dtype or not (holds_all or owner.op == "placeholder"):
            raise Unsuitable("two of its results share their memory")
        return [[_expression(each) for each in sizes] for sizes in (value.shape, value.stride(), [offset])]

    def _evaluate_views(self, *values: int) -> list[Any]:
        known = dict(zip([*self.axes.values(), *self.scalars.values()], values, strict=True))

        def evaluate(view: Any) -> Any:
            if isinstance(view, list):
                return list(map(evaluate, view))
            value = view if view is None or isinstance(view, int) else view.subs(known)
            if not isinstance(value, int | None) and not value.is_number:
                raise Unsuitable("it returns a size, or a view, that follows from data")
            return None if value is None else int(value)

        return [evaluate(result.view) for result in self.results]

    def feeds(self, arguments: Sequence[Any]) -> list[Any]:
        return [_permuted(arguments[i], order.to_port) for i, order in self.inputs.items()]

    def changes_shared_memory(self, arguments: Sequence[Any]) -> bool:
        """A library would not see a change to one input in another."""
        memories = [_memory(arguments[i]) for i in self.inputs]
        return any(memories.count(_memory(arguments[i])) > 1 for i in self.changed)

    def finish(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Returns the graph's results, given the library's outputs, and makes its changes to its arguments."""
        bases = [*arguments, *(_permuted(x, order.from_port) for x, order in zip(outputs, self.orders, strict=True))]
        if self._is_plain:
            return [bases[result.base] for result in self.results]  # type: ignore[index]
        views = self._views(*(arguments[i].shape[axis] for i, axis in self.axes), *(arguments[i] for i in self.scalars))
        for i, value in zip(reversed(self.changed), reversed(bases), strict=False):
            arguments[i].copy_(value)
        results = []
        for result, view in zip(self.results, views, strict=True):
            if result.base is None:
                results.append(view)
            elif view is None:
                results.append(bases[result.base])
            else:
                sizes, strides, (offset,) = view
                results.append(
                    bases[result.base].as_strided(sizes, strides, bases[result.base].storage_offset() + offset)
                )
        return results

    def varying_axes(self) -> list[list[int]]:
        """For each of the library's inputs."""
        return [
            [order.from_port[axis] if order.from_port else axis for input, axis in self.axes if input == i]
            for i, order in self.inputs.items()
        ]


class Function(torch.nn.Module):
    """What a library computes, from its inputs to its outputs, with the numbers of one call."""

    def __init__(self, core: Any, ports: Ports, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.captured = core  # PyTorch's exporter has its own use for the name `graph`.
        self.ports = ports
        self.numbers = {i: arguments[i] for i in ports.numbers}

    def forward(self, *feeds: Any) -> Any:
        ports = self.ports
        values = {i: _permuted(x, order.from_port) for (i, order), x in zip(ports.inputs.items(), feeds, strict=True)}
        values |= {i: values[i].clone() for i in ports.changed}
        values |= {i: values[tensor].shape[axis] for i, (tensor, axis) in ports.sizes.items()} | self.numbers
        outputs = self.captured(*(values[i] for i in range(ports.count)))
        return tuple(_permuted(x, order.to_port) for x, order in zip(outputs, ports.orders, strict=True))
