"""The files of a C library. All that is generated of its C is tables."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from rushlight.deploy import checksums, weights
from rushlight.deploy.folders import Files, filled, port_lines, shipped
from rushlight.deploy.objects import renamed_elf
from rushlight.deploy.tables import LibraryTables, Phrase, Port
from rushlight.kernels import machine_code, processors
from rushlight.kernels.context import ENTRY_POINT, Slot, Status
from rushlight.kernels.pool import pool_module
from rushlight.kernels.pool_layout import RECORD_SLOTS, PoolSlot, ThreadSlot

_RUNTIME = (
    "program.h",
    "sizes.c",
    "processor.c",
    "pool.c",
    "driver.c",
    "instances.c",
    "tensors.c",
    "npy.h",
    "npy.c",
)
_POOL_FUNCTIONS = ("parallel_for", "work", "stop_workers")
#: To `runtime/sizes.c`, this and all beyond it mean "no limit".
_ENDLESS = 2**63 - 1


def files_for(tables: LibraryTables) -> Files:
    name, target = tables.name, tables.target
    pool = machine_code.object_code(str(pool_module(target, for_python=False)), target)
    objects = {
        "kernels/program.o": renamed_elf(tables.object_code, {ENTRY_POINT: f"rl_driver_of_{name}"}),
        "kernels/checksum.o": renamed_elf(
            checksums.object_code(target), {ENTRY_POINT: f"rl_checksum_of_{name}"}
        ),
        "kernels/pool.o": renamed_elf(pool, {x: f"rl_{x}_of_{name}" for x in _POOL_FUNCTIONS}),
    }
    fields = {
        "ARCHITECTURE": target.triple.partition("-")[0],
        "OBJECTS": " ".join(objects),
        "INPUT_COUNT": str(len(tables.inputs)),
        "OUTPUT_COUNT": str(len(tables.outputs)),
        "PORTS": "".join(f"\n    {_string(line)}," for line in port_lines(tables)),
        "CONSTANTS": "\n".join(_constants()),
        "TABLES": "\n\n".join(_definitions(tables)),
    }
    templates = {
        "Makefile": "native.mk",
        "CMakeLists.txt": "CMakeLists.txt",
        f"{name}.h": "model.h",
        f"{name}.c": "model.c",
        f"{name}-run.c": "run.c",
    }
    return {
        **{path: filled(template, tables, **fields) for path, template in templates.items()},
        **{f"runtime/{file}": shipped(f"runtime/{file}") for file in _RUNTIME},
        "rushlight.h": shipped("rushlight.h"),
        **objects,
    }


def _string(text: str | None) -> str:
    """Quotes, backslashes, the question marks of trigraphs and all but printable ASCII go in octal."""
    if text is None:
        return "NULL"
    encoded = text.replace("\0", "\\0").encode(errors="backslashreplace")
    return '"' + re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], encoded).decode() + '"'


def _array(kind: str, items: Iterable[object]) -> str:
    listed = ", ".join(map(str, items))
    return f"({kind}[]){{{listed}}}" if listed else "NULL"


def _constants() -> Iterator[str]:
    yield f'#define WEIGHTS_MAGIC "{weights.MAGIC}"'
    yield f"enum {{ WEIGHTS_VERSION = {weights.VERSION}, RECORD_SLOTS = {RECORD_SLOTS} }};"
    for prefix, members in (("SLOT", Slot), ("STATUS", Status), ("POOL", PoolSlot), ("THREAD", ThreadSlot)):
        rows = (f"    {prefix}_{x.name} = {x.value}," for x in members if x.name.isupper())
        yield "\n".join(["enum {", *rows, "};"])


def _port(port: Port) -> str:
    shape, names = (
        _array("const int64_t", port.max_shape),
        _array("const char *const", map(_string, port.axis_names)),
    )
    return f"{{{_string(port.name)}, RL_{port.dtype.name.upper()}, {len(port.shape)}, {shape}, {names}}}"


def _message(phrases: Iterable[Phrase]) -> str:
    return _array("const phrase_row", (f"{{{_string(x.text)}, {int(x.slot)}}}" for x in phrases))


def _definitions(tables: LibraryTables) -> Iterator[str]:
    features = processors.required_features(tables.target)
    arrays: dict[str, tuple[str, Iterable[str]]] = {
        "inputs": ("rl_port", map(_port, tables.inputs)),
        "outputs": ("rl_port", map(_port, tables.outputs)),
        "input_shapes": ("shape_row", (_array("const int32_t", port.shape) for port in tables.inputs)),
        "output_shapes": ("shape_row", (_array("const int32_t", port.shape) for port in tables.outputs)),
        "formulas": (
            "formula_row",
            (
                f"{{{x.kind.upper()}, {x.right}, {max(-_ENDLESS, min(x.left, _ENDLESS))}}}"
                for x in tables.formulas
            ),
        ),
        "symbols": ("symbol_row", (f"{{{x.bound}, {x.slot}}}" for x in tables.symbols)),
        "buffers": ("buffer_row", (f"{{{x.kind.upper()}, {x.bytes}, {x.place}}}" for x in tables.buffers)),
        "features": ("feature_row", (f"{{{_string(x.name)}, {x.word}, {x.bit}}}" for x in features)),
        "stops": ("message_row", map(_message, tables.stops)),
        "checks": ("text_row", map(_string, tables.checks)),
    }
    fields = {}
    for name, (kind, items) in arrays.items():
        rows = "".join(f"    {row},\n" for row in items)
        # C has no empty arrays, and a compiler that sees NULL warns of reads that never happen.
        yield (
            f"static const {kind} ALL_{name.upper()}[] = {{\n{rows}}};"
            if rows
            else (f"static const {kind} ALL_{name.upper()}[1];")
        )
        fields[f"description.{name}" if kind == "rl_port" else name] = f"ALL_{name.upper()}"
    settings: dict[str, object] = {
        "description.name": _string(tables.name),
        "description.target": _string(processors.describe(tables.target)),
        "description.weights_size": tables.weights_size,
        "description.input_count": len(tables.inputs),
        "description.output_count": len(tables.outputs),
        **fields,
        "identity": f"{{{', '.join(map(str, tables.identity))}}}",
        "driver": f"rl_driver_of_{tables.name}",
        "checksum": f"rl_checksum_of_{tables.name}",
        "pool": "{" + ", ".join(f"rl_{x}_of_{tables.name}" for x in _POOL_FUNCTIONS) + "}",
        "symbol_count": len(tables.symbols),
        "buffer_count": len(tables.buffers),
        "feature_count": len(features),
        "slot_count": tables.slot_count,
        "first_block": tables.first_block,
        "first_address": tables.first_address,
        "first_capacity": tables.first_capacity,
        "first_checks": _array("const int32_t", tables.first_checks),
        "stage_bytes": tables.stage_bytes,
        "generator": tables.generator,
    }
    lines = "".join(f"    .{name} = {value},\n" for name, value in settings.items())
    yield f"static const program_tables PROGRAM = {{\n{lines}}};"
