"""Makes the weights and the floats of a graph from Dynamo into its constants.

Dynamo traces a module as if each call might bring another. So at each call it checks every attribute of every
submodule, and passes every weight, which takes longer than a GPU needs for a small batch. A library holds its weights,
and serves one module only. Its guards can therefore be these: it is the same module, and no dictionary that holds an
attribute which the trace read has changed.
"""

import operator
import weakref
from typing import Any

import torch
from torch._C._dynamo.guards import RootGuardManager, dict_version
from torch._dynamo import source as sources
from torch._dynamo.guards import GuardBuilder, GuardManagerType, _get_closure_vars
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx.experimental.symbolic_shapes import guard_scalar

_ABSENT = object()
_KEYS = object()  # As a key, it stands for all keys in their order.
_version_of = operator.attrgetter("_version")
# By a module's id, since it need not be hashable, and the keys that lead to the buffer.
_first_buffers: dict[int, dict[tuple[Any, ...], Any]] = {}

Entry = tuple[dict[Any, Any], Any, Any]
"""A dictionary, a key, and what it had under that key, which may be `_ABSENT`."""


def _entry(holder: dict[Any, Any], key: Any) -> Entry:
    return holder, key, tuple(holder) if key is _KEYS else holder.get(key, _ABSENT)


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return value is None or type(value) in (bool, int, float, str)


def _is_same(now: Any, before: Any) -> bool:
    return now is before or (_is_immutable(now) and _is_immutable(before) and repr(now) == repr(before))


class _Watch:
    """The guard that stands for those that were removed."""

    def __init__(self, entries: list[Entry], weight: Any) -> None:
        self.entries = entries
        self.dictionaries = list({id(holder): holder for holder, _, _ in entries}.values())
        self.modules = [value for _, _, value in entries if isinstance(value, torch.nn.Module)]
        self.types = list(map(type, self.modules))
        self.watched = [*self.dictionaries, *self.modules]
        self.versions: list[int] = []
        self.untouched = self._make_quick_check()
        self.weight = weight
        self.kind = (weight.dtype, weight.device)

    def _make_quick_check(self) -> Any:
        """Of the dictionaries' versions and the modules' types, in Dynamo's C++."""
        check = RootGuardManager()
        for i, value in enumerate(self.watched):
            manager = check.list_getitem_manager(i, "", None, GuardManagerType.GUARD_MANAGER)
            if isinstance(value, dict):
                manager.add_dict_version_guard(value, [], None)
            else:
                manager.add_type_match_guard(id(type(value)), [], None)
        return check

    def _has_same_entries(self) -> bool:
        """What was touched may not matter, or may have changed back."""
        versions = list(map(dict_version, self.dictionaries))
        same = all(_is_same(_entry(holder, key)[2], value) for holder, key, value in self.entries)
        if not same or list(map(type, self.modules)) != self.types:
            return False
        if versions == self.versions:  # Else a module may set an attribute at every call.
            self.untouched = self._make_quick_check()
        self.versions = versions
        return True

    def holds(self) -> bool:
        # `Module.to` keeps the parameters, and changes them all.
        same_kind = (self.weight.dtype, self.weight.device) == self.kind
        return same_kind and (self.untouched.check(self.watched) or self._has_same_entries())


def _guard_for(watch: _Watch) -> Any:
    """Dynamo may keep a guard for ever, so this one does not keep the watch, which has the weights."""
    reference = weakref.ref(watch)

    def holds(_: object) -> bool:
        alive = reference()
        return alive is not None and alive.holds()

    def install(builder: Any, guard: Any) -> None:
        text = "the modules have the attributes and the weights that Weft compiled"
        # Below the root, Dynamo skips the guards of a module whose own dictionaries it finds unchanged.
        builder.guard_manager.root.add_lambda_guard(holds, [text], guard.user_stack)

    return install


class _Attributes:
    """Follows Dynamo's sources, which are paths from a frame's variables, through modules' dictionaries."""

    def __init__(self) -> None:
        traced = InstructionTranslator.current_tx().output
        self.scope = {"L": traced.local_scope, "G": traced.global_scope}
        self.modules: dict[Any, Any] = {}  # The outermost ones, by their sources.
        self.found: dict[Any, tuple[Any, Any, list[Entry]] | None] = {}

    def find(self, source: Any) -> tuple[Any, Any, list[Entry]] | None:
        """Returns the value, the source of the outermost module on the way, and the entries that lead from there."""
        if source not in self.found:
            self.found[source] = self._follow(source)
        return self.found[source]

    def _follow(self, source: Any) -> tuple[Any, Any, list[Entry]] | None:
        base = self.find(source.base) if isinstance(source, sources.ChainedSource) else None
        if isinstance(source, sources.NNModuleSource):
            if base is not None:
                return base
            module = source.base.get_value(self.scope, dict(_get_closure_vars()), {})
            if not isinstance(module, torch.nn.Module):
                return None
            self.modules[source.base] = module
            return module, source.base, []
        if base is None:
            return None
        value, root, entries = base
        kind = type(source)
        if kind in (sources.AttrSource, sources.UnspecializedParamBufferSource) and isinstance(value, torch.nn.Module):
            holder, key = vars(value), source.member
        elif kind is sources.DictGetItemSource and type(value) is dict and isinstance(source.index, str):
            holder, key = value, source.index
        else:
            return None
        return (holder[key], root, [*entries, _entry(holder, key)]) if key in holder else None


def _implied_by(guard: Any, value: Any, is_weight: bool) -> list[Entry] | None:
    """If the guard holds while its source has this very value and some further entries stay, returns those."""
    kind = guard.create_fn_name()
    if kind == "NOT_PRESENT_IN_GENERIC_DICT" and isinstance(value, torch.nn.Module):
        return [_entry(vars(value), guard.create_fn.keywords["attr"])]
    if kind == "DICT_KEYS_MATCH" and type(value) is dict and all(isinstance(key, str) for key in value):
        return [_entry(value, _KEYS)]
    implied = (
        kind in ("ID_MATCH", "BUILTIN_MATCH")
        or (kind in ("CONSTANT_MATCH", "EQUALS_MATCH", "SEQUENCE_LENGTH") and _is_immutable(value))
        or (kind == "TYPE_MATCH" and isinstance(value, torch.nn.Module | dict))
        # With gradients on, it must still be seen whether a weight has come to require one.
        or (kind == "TENSOR_MATCH" and is_weight and not torch.is_grad_enabled())
    )
    return [] if implied else None


def _deciding_presence(module: Any, name: str) -> list[Entry] | None:
    """The entries that decide `hasattr`, unless the module's class has a say."""
    kind = type(module)
    if not isinstance(module, torch.nn.Module) or kind.__getattr__ is not torch.nn.Module.__getattr__:
        return None
    holders = [vars(module), module._parameters, module._buffers, module._modules]
    return None if hasattr(kind, name) else [_entry(holder, name) for holder in holders]


def _replace_guards(graph: Any, weights: dict[Any, Any], attributes: _Attributes) -> list[Any]:
    """`weights` are by their sources. Returns the modules that the graph now belongs to."""
    traced = InstructionTranslator.current_tx().output
    entries: list[Entry] = []
    roots: dict[Any, None] = {}  # In order, as a set is not.
    for source in weights:
        _, root, path = attributes.find(source) or (None, source, [])
        roots[root] = None
        entries += path
    for guard in list(traced.guards):
        source, asks_presence = guard.originating_source, guard.create_fn_name() == "HASATTR"
        if asks_presence:  # PyTorch's releases differ in where they put the name.
            name = getattr(guard.create_fn, "keywords", {}).get("attr", "")
            source, name = (source, name) if name else (source.base, getattr(source, "member", "__class__"))
        value, root, path = attributes.find(source) or (None, None, [])
        if root not in roots or not path:
            continue
        further = _deciding_presence(value, name) if asks_presence else _implied_by(guard, value, source in weights)
        if further is not None:
            entries += path + further
            traced.guards.inner.discard(guard)
    distinct = {(id(entry[0]), entry[1]): entry for entry in entries}
    watch = _Watch(list(distinct.values()), max(weights.values(), key=torch.is_floating_point))
    for root in roots:
        traced.guards.add(root.make_guard(GuardBuilder.ID_MATCH))
    graph.meta["weft_watch"] = watch
    traced.guards.add(next(iter(roots)).make_guard(_guard_for(watch)))
    return [attributes.modules[root] for root in roots if root in attributes.modules]


def _is_state(source: Any, tensor: Any, attributes: _Attributes) -> bool:
    """Whether it is a buffer that has been replaced since an earlier trace, and so is likely to be again."""
    found = attributes.find(source)
    if found is None or isinstance(tensor, torch.nn.Parameter):
        return False
    module = attributes.modules[found[1]]
    if id(module) not in _first_buffers:
        weakref.finalize(module, _first_buffers.pop, id(module))
    path = tuple(key for _, key, _ in found[2])
    return _first_buffers.setdefault(id(module), {}).setdefault(path, weakref.ref(tensor))() is not tensor


def _is_weight(node: Any, example: Any) -> bool:
    """Dynamo marks a module's parameters and buffers."""
    marked = isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})
    return (
        marked
        and isinstance(example, torch.Tensor)
        and all(isinstance(size, int) for size in node.meta["example_value"].shape)
    )


def _is_float(node: Any) -> bool:
    """With dynamic shapes, Dynamo passes a float such as a norm's epsilon in a tensor, and takes it out again."""
    return node.meta["grapharg"].pass_arg_as_tensor and all(user.target == "item" for user in node.users)


def _replace_uses(node: Any, value: Any) -> None:
    for user in list(node.users):
        user.args, user.kwargs = torch.fx.map_arg((user.args, user.kwargs), lambda x: value if x is node else x)
    node.graph.erase_node(node)


class Weights:
    """Takes the constants out of the graph's arguments. Dynamo then passes only those that are left."""

    def __init__(self, module: Any, examples: list[Any]) -> None:
        graph = module.graph
        placeholders = graph.find_nodes(op="placeholder")
        weights: dict[Any, Any] = {}
        attributes = _Attributes()
        for node, example in zip(placeholders, examples, strict=True):
            source = node.meta["grapharg"].source
            if _is_weight(node, example) and not _is_state(source, example, attributes):
                name = f"weight_{len(weights)}"
                weights[source] = example
                module.register_buffer(name, example)
                with graph.inserting_before(next(each for each in graph.nodes if each.op != "placeholder")):
                    constant = graph.get_attr(name)
                constant.meta["example_value"] = node.meta["example_value"]
                _replace_uses(node, constant)
            elif _is_float(node):
                for item in list(node.users):
                    _replace_uses(item, guard_scalar(item.meta["example_value"]))
                graph.erase_node(node)
        module.recompile()
        self.owners = list(map(weakref.ref, _replace_guards(module, weights, attributes) if weights else []))
        self._weights = list(weights.values())
        self._positions = list(range(len(weights)))
        # A weight that was made in inference mode counts no changes.
        self._counted = [weight for weight in self._weights if not weight.is_inference()]
        self._revision = 0
        self._remember()

    def _remember(self) -> None:
        self._memory = [weight.data for weight in self._weights]  # While it lives, no other tensor has its address.
        self._addresses = [weight.data_ptr() for weight in self._weights]
        self._versions = list(map(_version_of, self._counted))

    def revision(self) -> int:
        """Rises when a weight is changed in place, or gets other memory."""
        in_place = torch._C._tensors_data_ptrs_at_indices_equal(self._weights, self._addresses, self._positions)
        if not in_place or list(map(_version_of, self._counted)) != self._versions:
            self._revision += 1
            self._remember()
        return self._revision
