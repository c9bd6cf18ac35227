"""The files of a WebAssembly module. Its interpreter is JavaScript, so that only a linker is needed."""

from __future__ import annotations

import json
from typing import Any

from rushlight.core import dtypes
from rushlight.deploy import checksums, weights
from rushlight.deploy.folders import Files, filled, shipped
from rushlight.deploy.objects import renamed_wasm
from rushlight.deploy.plans import Plan, Port
from rushlight.kernels import machine_code
from rushlight.kernels.context import Slot, Status
from rushlight.kernels.language import POINTER, Module


def files_for(plan: Plan) -> Files:
    # The name ties the .wasm file to these tables.
    attach = f"attach_{plan.identity[:8].hex()}"
    objects = {f"kernels/{x}.o": renamed_wasm(code, x) for x, code in zip(plan.function_names, plan.objects)}
    objects["kernels/one-thread.o"] = _one_thread(plan, attach)
    objects["kernels/checksum.o"] = renamed_wasm(checksums.object_code(plan.target), "checksum")
    rows = (f"  {name}: {_literal(value)},\n" for name, value in _tables(plan, attach).items())
    return {
        "Makefile": filled("wasm.mk", plan, OBJECTS=" ".join(objects)),
        f"{plan.name}.mjs": filled("model.mjs", plan, TABLES=f"{{\n{''.join(rows)}}}"),
        "runtime/rushlight.mjs": shipped("runtime/rushlight.mjs"),
        **objects,
    }


def _one_thread(plan: Plan, attach: str) -> bytes:
    """`attach(context)` gives a context its `parallel_for`, whose address JavaScript cannot take."""
    module = Module(plan.target)
    with module.function("run_alone", [POINTER] * 3 + [dtypes.int64]) as (k, (_, function, context, count)):
        with k.loop(count) as task:
            k.call(function, context, task, 0)
        k.finish()
    with module.function(attach, [POINTER], exported=True) as (k, (context,)):
        context.to(dtypes.int64)[Slot.THREADS] = 1
        context.set_pointer(Slot.PARALLEL_FOR, k.address_of("run_alone"))
    return machine_code.object_code(str(module), plan.target)


def _literal(value: object) -> str:
    """In ASCII, and with no tag that would end a script if the module were put inside a page."""
    return json.dumps(value).replace("<", "\\u003c")


def _port(port: Port) -> dict[str, Any]:
    return {
        "name": port.name,
        "dtype": port.dtype.name,
        "maxShape": port.max_shape,
        "axisNames": port.axis_names,
    }


def _tables(plan: Plan, attach: str) -> dict[str, Any]:
    return {
        "name": plan.name,
        "attach": attach,
        "weights": {
            "magic": weights.MAGIC,
            "version": weights.VERSION,
            "size": plan.weights_size,
            "identity": list(plan.identity),
        },
        "inputs": list(map(_port, plan.inputs)),
        "outputs": list(map(_port, plan.outputs)),
        "inputShapes": [port.shape for port in plan.inputs],
        "outputShapes": [port.shape for port in plan.outputs],
        # A constant may have more digits than a number of JavaScript does.
        "formulas": [
            x._asdict() | ({"left": str(x.left)} if x.kind == "constant" else {}) for x in plan.formulas
        ],
        "symbols": [symbol._asdict() for symbol in plan.symbols],
        "buffers": [buffer._asdict() for buffer in plan.buffers],
        "steps": [{"kind": step.kind, **vars(step)} for step in plan.steps],
        "texts": plan.texts,
        "functions": plan.function_names,
        "generator": plan.generator,
        "slotCount": plan.slot_count,
        "slots": {slot.name: slot.value for slot in Slot},
        "statuses": {status.name: status.value for status in Status},
    }
