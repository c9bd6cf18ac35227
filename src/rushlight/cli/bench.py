"""`rushlight bench`."""

import enum
import math
from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli import options, printing
from rushlight.measurement.tolerances import TOLERANCES

_MADE_UP_SIZE = 1


class Peer(enum.StrEnum):
    onnxruntime = "onnxruntime"
    openvino = "openvino"


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter(f"{value} is not a finite number")
    return value


def bench(
    model: options.Model,
    dimensions: options.Dimensions = None,
    inputs: options.Inputs = None,
    against: Annotated[
        list[Peer] | None,
        typer.Option(help="Check the results against another runtime, then time both. Repeat for each."),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            callback=_finite,
            metavar="X",
            help="The largest relative error allowed. By default, "
            + ", ".join(f"{limit:g} for {name}" for name, limit in TOLERANCES.items())
            + ".",
        ),
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0, callback=_finite, metavar="X", help="How long to time each runtime.")
    ] = 2.0,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="How many turns each runtime takes.")] = 10,
    threads: options.Threads = None,
    strict: options.Strict = False,
    precision: options.Precision = "float32",
    device: options.Device = options.DeviceName.cpu,
    profile: Annotated[
        bool,
        typer.Option("--profile", help="Show each kernel's time, nodes and share of the machine's limit."),
    ] = False,
    trace: Annotated[
        Path | None,
        typer.Option(
            parser=options.path,
            metavar="OUT.json",
            help="Profile, and also write one run as a trace for Perfetto.",
        ),
    ] = None,
) -> None:
    """Time a model, alone or beside other runtimes.

    Inputs that --input does not give are made up. Dimensions that --dim does not set are 1.
    """
    sizes, on_gpu = options.parse_dimensions(dimensions), device is options.DeviceName.cuda
    if on_gpu and (profile or trace):
        raise typer.BadParameter("only kernels on the processor can be profiled", param_hint="--device")

    from rushlight.cli import files, profiles
    from rushlight.cli.inputs import read_inputs
    from rushlight.measurement.comparison import Comparison
    from rushlight.onnx.compiled import is_compiled_file
    from rushlight.onnx.outline import Outline
    from rushlight.onnx.sample_inputs import sample_inputs

    if is_compiled_file(model) and (against or profile or trace):
        raise typer.BadParameter("--against, --profile and --trace need the ONNX file, not a compiled one")
    with printing.progress() as show_step:
        show_step("reading the model")
        outline = Outline(model)
        options.require_tensors(outline.inputs.values())
        given = read_inputs(inputs, list(outline.inputs.values()))
        if trace is not None:
            files.check_destination(trace, sources=[model, *given.paths])
        arrays = sample_inputs(outline, sizes, default_size=_MADE_UP_SIZE, given=given.arrays)
        operators = outline.operators_by_node() if profile or trace else {}
        del outline  # It holds a copy of the weights.
        peers = [peer.value for peer in dict.fromkeys(against or ())]
        with Comparison(
            model,
            peers,
            threads=threads,
            strict=strict,
            precision=precision,
            providers=device.providers,
            show_step=show_step,
        ) as comparison:
            usual = TOLERANCES.get(precision, TOLERANCES["int8"])  # A plan may have int8 throughout.
            errors = comparison.check(arrays, usual if tolerance is None else tolerance)
            is_narrow = precision != "float32" and not is_compiled_file(model)
            deviation = comparison.deviation(arrays) if is_narrow else None
            timings = comparison.time(arrays, seconds=seconds, rounds=rounds)
            measured = comparison.profile(arrays, seconds=seconds) if profile or trace else None

    printing.print_arrays("Inputs", arrays)
    rows = [("runtime", "median", "fastest round", "slowest round")]
    for name, timing in timings.items():
        median, fastest, slowest = map(
            printing.format_duration, (timing.median, timing.fastest, timing.slowest)
        )
        where = "" if not on_gpu else " on the GPU" if name == "rushlight" else " on the CPU"
        rows.append((f"{name} {comparison.versions[name]}{where}", median, fastest, slowest))
    printing.print_table(f"Time for one run (threads: {comparison.threads}, rounds: {rounds})", rows)
    if deviation is not None:
        print(printing.format_deviation(deviation, are_inputs_real=arrays.keys() <= given.arrays.keys()))
    for peer, error in errors.items():
        ratio = timings[peer].median / timings["rushlight"].median
        print(f"The results agree with {peer} (relative error {error:.1e}).")
        print(f"rushlight is {ratio:.2f} times as fast as {peer}.")
    if measured is not None:
        print(end="\n" if errors or deviation else "")
        profiles.print_profile(measured, operators)
        if trace is not None:
            profiles.write_trace(trace, measured)
