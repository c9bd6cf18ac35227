"""Writing PyTorch's models as ONNX files, with either of its exporters."""

import warnings
from pathlib import Path


def shortened(model, layers: int):
    import torch

    blocks = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    del blocks[layers:]
    return model


def first_output(model, tensor):
    return model(tensor)[0]


def export_classifier(model, path: Path, exporter: str) -> None:
    import torch

    inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), {0: "batch"})}  # PyTorch would fix a batch of 1.
    export(model, first_output, inputs, ["logits"], path, exporter)


def export_decoder(model, path: Path, exporter: str) -> None:
    import torch

    def forward(model, input_ids, attention_mask):
        return model(input_ids, attention_mask=attention_mask, use_cache=False).logits

    inputs = {
        name: (torch.ones(2, 5, dtype=torch.int64), {0: "batch", 1: "length"})
        for name in ("input_ids", "attention_mask")
    }
    export(model, forward, inputs, ["logits"], path, exporter)


def export(model, forward, inputs: dict, outputs: list[str], path: Path, exporter: str) -> None:
    """Export `forward(model, *tensors)`. `inputs` gives each name an example and its named axes."""
    import torch

    class Exported(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return forward(self.model, *tensors)

    examples, axes = zip(*inputs.values())
    options = {
        "dynamo": {"dynamic_shapes": (axes,), "external_data": False},
        "torchscript": {"dynamic_axes": dict(zip(inputs, axes)), "dynamo": False, "opset_version": 17},
    }[exporter]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Exported().eval(),
            examples,
            path,
            input_names=list(inputs),
            output_names=outputs,
            verbose=False,
            **options,
        )


def merged(first, later, empty_shape: tuple[int, ...]):
    """Join two decoders by an If. An output that only the first has is an empty constant in the other."""
    from onnx import TensorProto, helper

    weights, sides = {}, []
    names = [value.name for value in first.graph.output]
    for graph, side in ((first.graph, "first"), (later.graph, "later")):
        renamed = {}
        for tensor in graph.initializer:
            kept = weights.setdefault((tuple(tensor.dims), tensor.raw_data), tensor)
            old, tensor.name = tensor.name, f"{side}/{tensor.name}"
            renamed[old] = kept.name
        for node in graph.node:
            node.input[:] = [renamed.get(name, name) for name in node.input]
        empty = helper.make_tensor("empty", TensorProto.FLOAT, empty_shape, [])
        made = {value.name for value in graph.output}
        fillers = [helper.make_node("Constant", [], [x], value=empty) for x in names if x not in made]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        sides.append(helper.make_graph([*graph.node, *fillers], side, [], results))
    inputs = {value.name: value for value in (*first.graph.input, *later.graph.input)}
    flag = helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1])
    branch = helper.make_node("If", [flag.name], names, else_branch=sides[0], then_branch=sides[1])
    graph = helper.make_graph([branch], "merged", [*inputs.values(), flag], results, list(weights.values()))
    return helper.make_model(graph, opset_imports=first.opset_import, ir_version=first.ir_version)
