"""Running another processor's kernels on this one."""

from dataclasses import fields

from rushlight.jit import programs
from rushlight.kernels.language import Value, dots
from rushlight.kernels.target import TARGETS, Target, host_target

#: Each imitation's target and extensions.
PROCESSORS = {
    "x86-64-v4": ("x86-64-v4", ()),
    "x86-64-v4+vnni+bf16": ("x86-64-v4", ("avx512vnni", "avx512bf16", "bf16")),
    "aarch64": ("aarch64", ()),
    "aarch64+dotprod": ("aarch64", ("dotprod",)),
}


def imitate(name, monkeypatch):
    """LLVM maps vectors of any width onto this machine's. Products of narrow numbers are written out."""
    if name == "host":
        return
    other, extensions = TARGETS[PROCESSORS[name][0]], PROCESSORS[name][1]

    class Imitation(Target):
        def has(self, feature):
            return feature in extensions

    settings = {field.name: getattr(host_target(), field.name) for field in fields(Target)}
    settings |= {field: getattr(other, field) for field in ("vector_bytes", "tiles", "attention_tile")}
    target = Imitation(
        **settings | {"name": name, "first_cache_bytes": 48 << 10, "second_cache_bytes": 2 << 20}
    )
    monkeypatch.setattr(programs, "host_target", lambda: target)
    monkeypatch.setattr(dots, "_INTRINSICS", {})
    monkeypatch.setattr(Value, "pinned", lambda value: value)  # This machine may have no such register.
