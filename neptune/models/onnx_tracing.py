"""A torch module to an ONNX graph, tracing each kind of repeated layer only once.

torch's exporter takes about 20 ms for every operation, and a network is mostly copies of a few layers. So one copy is
exported with its weights as inputs, the network calls it as an ONNX function, and the calls are then written out.
"""

import gc
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.fx.config
from onnxscript import ir, optimizer
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

_DOMAIN = "neptune"


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _refilled(tree: Any, tensors: Sequence[Tensor]) -> Any:
    remaining = iter(tensors)
    return tree_map_only(Tensor, lambda _: next(remaining), tree)


def _inputs(layer: nn.Module, args: Any, kwargs: Any) -> tuple[dict[str, Tensor], Any, Any]:
    return dict([*layer.named_parameters(), *layer.named_buffers()]), args, kwargs


def _form(layer: nn.Module, args: Any, kwargs: Any) -> str:
    """Equal for calls that do the same operations: the layer's structure and settings, and its inputs' shapes."""
    settings = [{key: value for key, value in vars(part).items() if key[0] != "_"} for part in layer.modules()]
    shapes = tree_map_only(Tensor, lambda tensor: (tensor.shape, tensor.dtype), _inputs(layer, args, kwargs))
    return repr((layer, settings, shapes))


class _Function(nn.Module):
    """One call of a layer, as a function of its weights and its tensor arguments."""

    def __init__(self, name: str, layer: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        super().__init__()
        self.name, self.example, self.result = name, _inputs(layer, args, kwargs), result
        self.call = partial(torch.func.functional_call, layer)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        return _tensors(self.call(*_refilled(self.example, tensors)))

    def to_onnx(self) -> ir.Function:
        tensors, weights = [tensor.detach().clone() for tensor in _tensors(self.example)], len(self.example[0])
        sizes = [
            {0: torch.export.Dim.AUTO} if place >= weights and tensor.ndim and len(tensor) > 1 else None
            for place, tensor in enumerate(tensors)
        ]
        graph = _export(self.eval(), tensors, sizes).model.graph
        for name, value in list(graph.initializers.items()):  # A function can only hold constants as nodes.
            constant = ir.node("Constant", [], {"value": graph.initializers.pop(name).const_value})
            graph.insert_before(graph[0], constant)
            ir.convenience.replace_all_uses_with(value, constant.outputs[0])
        for node in graph:
            for value in node.outputs:
                value.shape = None  # The names of its sizes mean something else in the calling graph.
        return ir.Function(_DOMAIN, self.name, graph=graph, attributes=())

    def stand_in(self, layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        """Replaces `layer.forward` while the network is traced."""
        pairs = zip(_tensors(self.example[1:]), _tensors((args, kwargs)), strict=True)
        rows = {len(example): traced.shape[0] for example, traced in pairs if example.ndim and len(example) > 1}
        outputs = _tensors(self.result)
        results = torch.onnx.ops.symbolic_multi_out(
            f"{_DOMAIN}::{self.name}",
            _tensors(_inputs(layer, args, kwargs)),
            dtypes=[output.dtype for output in outputs],
            shapes=[[*(rows.get(size, size) for size in output.shape[:1]), *output.shape[1:]] for output in outputs],
            version=1,
        )
        return _refilled(self.result, results)


def _export(module: nn.Module, inputs: Any, sizes: Any, **names: Any) -> torch.onnx.ONNXProgram:
    # A last dict is taken for the keyword arguments, hence the empty one.
    program = torch.onnx.export(module, (inputs, {}), dynamic_shapes=(sizes,), verbose=False, optimize=False, **names)
    assert program is not None
    # The exporter's own tidying also searches slowly for patterns, which onnxruntime does when it loads the file.
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(program.model)
    return program


def _repeated_layers(network: nn.Module, inputs: Any) -> dict[nn.Module, _Function]:
    """Run the network, and give a function to each member of a `ModuleList` whose one call is like another's."""
    calls: dict[nn.Module, list[tuple[Any, Any, Any]]] = {}
    layers = {layer for part in network.modules() if isinstance(part, nn.ModuleList) for layer in part}
    hooks = [
        layer.register_forward_hook(lambda layer, *call: calls.setdefault(layer, []).append(call), with_kwargs=True)
        for layer in layers
        if list(layer.children())  # Single operations gain nothing.
    ]
    with torch.no_grad():
        network(inputs)
    for hook in hooks:
        hook.remove()
    alike: dict[str, list[nn.Module]] = {}
    for layer, ((args, kwargs, _), *further) in calls.items():
        if not further:
            alike.setdefault(_form(layer, args, kwargs), []).append(layer)
    functions: dict[nn.Module, _Function] = {}
    for number, (first, *others) in enumerate(alike.values()):
        if others:
            functions |= dict.fromkeys([first, *others], _Function(f"layer{number}", first, *calls[first][0]))
    return functions


@contextmanager
def _quickly_and_quietly() -> Iterator[None]:
    """Tracing makes millions of objects that live to its end, and would record a stack trace for each operation."""
    config, collecting = torch.fx.config, gc.isenabled()
    untraced = getattr(config, "do_not_emit_stack_traces", False)  # Older releases of torch lack it.
    config.do_not_emit_stack_traces = True
    gc.disable()
    # The exporter reports on torch's own internals, which a user can do nothing about.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        config.do_not_emit_stack_traces = untraced
        if collecting:
            gc.enable()


@_quickly_and_quietly()
def trace(network: nn.Module, inputs: Mapping[str, Tensor], output: str) -> torch.onnx.ONNXProgram:
    """The graph of `network(inputs)`, with the first size of every input dynamic. The network is useless afterwards."""
    repeated = _repeated_layers(network, inputs)
    functions = [function.to_onnx() for function in dict.fromkeys(repeated.values())]
    for layer, function in repeated.items():
        layer.forward = partial(function.stand_in, layer)
    sizes = {name: {0: torch.export.Dim.AUTO} for name in inputs}
    program = _export(network, inputs, sizes, input_names=list(inputs), output_names=[output])
    program.model.functions.update({function.identifier(): function for function in functions})
    optimizer.optimize_ir(program.model, num_iterations=0)  # Writes the calls out, and merges equal constants.
    program.model.opset_imports.pop(_DOMAIN, None)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    return program
