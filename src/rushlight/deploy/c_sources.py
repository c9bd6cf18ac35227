"""The files of a C library. All that is generated of its C is tables."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from rushlight.deploy import checksums, processors, weights
from rushlight.deploy.folders import Files, filled, port_lines, shipped
from rushlight.deploy.objects import renamed_elf
from rushlight.deploy.plans import Plan, Port, Step
from rushlight.kernels.context import HEADER_SLOTS, Slot, Status

_RUNTIME = (
    "program.h",
    "sizes.c",
    "processor.c",
    "pool.c",
    "steps.c",
    "instances.c",
    "tensors.c",
    "npy.h",
    "npy.c",
)
#: To the interpreter, this and all beyond it mean "no limit".
_ENDLESS = 2**63 - 1


def files_for(plan: Plan) -> Files:
    name = plan.name
    objects = {f"kernels/{x}.o": renamed_elf(code, x) for x, code in zip(plan.function_names, plan.objects)}
    objects["kernels/checksum.o"] = renamed_elf(checksums.object_code(plan.target), _checksum_name(plan))
    fields = {
        "ARCHITECTURE": plan.target.triple.partition("-")[0],
        "OBJECTS": " ".join(objects),
        "INPUT_COUNT": str(len(plan.inputs)),
        "OUTPUT_COUNT": str(len(plan.outputs)),
        "USAGE": "\n                ".join(["", *(_string(f"  {line}\n") for line in port_lines(plan))]),
        "CONSTANTS": "\n".join(_constants()),
        "TABLES": "\n\n".join(_tables(plan)),
    }
    templates = {
        "Makefile": "native.mk",
        "CMakeLists.txt": "CMakeLists.txt",
        f"{name}.h": "model.h",
        f"{name}.c": "model.c",
        f"{name}-run.c": "run.c",
    }
    return {
        **{path: filled(template, plan, **fields) for path, template in templates.items()},
        **{f"runtime/{file}": shipped(f"runtime/{file}") for file in _RUNTIME},
        "rushlight.h": shipped("rushlight.h"),
        **objects,
    }


def _checksum_name(plan: Plan) -> str:
    return f"rl_checksum_of_{plan.name}"


def _string(text: str | None) -> str:
    """Quotes, backslashes, the question marks of trigraphs and all but printable ASCII go in octal."""
    if text is None:
        return "NULL"
    encoded = text.replace("\0", "\\0").encode(errors="backslashreplace")
    return '"' + re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], encoded).decode() + '"'


def _array(kind: str, items: Iterable[object]) -> str:
    listed = ", ".join(map(str, items))
    return f"({kind}[]){{{listed}}}" if listed else "NULL"


def _numbers(items: Sequence[int]) -> str:
    return f"{{{len(items)}, {_array('const int32_t', items)}}}"


def _constants() -> Iterator[str]:
    yield f'#define WEIGHTS_MAGIC "{weights.MAGIC}"'
    yield f"enum {{ WEIGHTS_VERSION = {weights.VERSION}, HEADER_SLOTS = {HEADER_SLOTS} }};"
    for prefix, members in (("SLOT", Slot), ("STATUS", Status)):
        yield "\n".join(["enum {", *(f"    {prefix}_{x.name} = {x.value}," for x in members), "};"])


def _port(port: Port) -> str:
    shape, names = (
        _array("const int64_t", port.max_shape),
        _array("const char *const", map(_string, port.axis_names)),
    )
    return f"{{{_string(port.name)}, RL_{port.dtype.name.upper()}, {len(port.shape)}, {shape}, {names}}}"


def _step(step: Step) -> str:
    fields = (
        f".{name} = {_numbers(x) if isinstance(x, tuple) else int(x)}" for name, x in vars(step).items()
    )
    return f"{{{step.kind.upper()}, {{.{step.kind} = {{{', '.join(fields)}}}}}}}"


def _tables(plan: Plan) -> Iterator[str]:
    features = processors.required_features(plan.target)
    tables: dict[str, tuple[str, Iterable[str]]] = {
        "inputs": ("rl_port", map(_port, plan.inputs)),
        "outputs": ("rl_port", map(_port, plan.outputs)),
        "input_shapes": ("number_list", (_numbers(port.shape) for port in plan.inputs)),
        "output_shapes": ("number_list", (_numbers(port.shape) for port in plan.outputs)),
        "formulas": (
            "formula_row",
            (
                f"{{{x.kind.upper()}, {x.right}, {max(-_ENDLESS, min(x.left, _ENDLESS))}}}"
                for x in plan.formulas
            ),
        ),
        "symbols": ("symbol_row", (f"{{{_string(x.name)}, {x.bound}}}" for x in plan.symbols)),
        "buffers": (
            "buffer_row",
            (f"{{{x.kind.upper()}, {x.bytes}, {x.number}, {x.offset}}}" for x in plan.buffers),
        ),
        "steps": ("step_row", map(_step, plan.steps)),
        "features": ("feature_row", (f"{{{_string(x.name)}, {x.word}, {x.bit}}}" for x in features)),
        "texts": ("text_row", map(_string, plan.texts)),
        "functions": ("function_row", plan.function_names),
    }
    yield "\n".join(f'__attribute__((visibility("hidden"))) stage_function {x};' for x in plan.function_names)
    yield f'__attribute__((visibility("hidden"))) checksum_function {_checksum_name(plan)};'
    fields = {}
    for name, (kind, items) in tables.items():
        rows = "".join(f"    {row},\n" for row in items)
        # C has no empty arrays, and a compiler that sees NULL warns of reads that never happen.
        yield (
            f"static const {kind} ALL_{name.upper()}[] = {{\n{rows}}};"
            if rows
            else (f"static const {kind} ALL_{name.upper()}[1];")
        )
        fields[f"description.{name}" if kind == "rl_port" else name] = f"ALL_{name.upper()}"
    settings: dict[str, object] = {
        "description.name": _string(plan.name),
        "description.target": _string(processors.describe(plan.target)),
        "description.weights_size": plan.weights_size,
        "description.input_count": len(plan.inputs),
        "description.output_count": len(plan.outputs),
        **fields,
        "identity": f"{{{', '.join(map(str, plan.identity))}}}",
        "checksum": _checksum_name(plan),
        "symbol_count": len(plan.symbols),
        "buffer_count": len(plan.buffers),
        "step_count": len(plan.steps),
        "feature_count": len(features),
        "slot_count": plan.slot_count,
        "blocks": _numbers(plan.blocks),
        "generator": plan.generator,
    }
    lines = "".join(f"    .{name} = {value},\n" for name, value in settings.items())
    yield f"static const program_tables PROGRAM = {{\n{lines}}};"
