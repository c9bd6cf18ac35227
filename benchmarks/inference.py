"""The time of one run of each workload, beside ONNX Runtime, once the results agree."""

from benchmarks import workloads
from benchmarks.workloads import PEER, TOLERANCE, WORKLOADS
from rushlight.cli.printing import format_duration, print_table, progress
from rushlight.measurement.comparison import Comparison


def main() -> None:
    parser = workloads.argument_parser(__doc__, WORKLOADS, rounds=15)
    parser.add_argument("--seconds", type=float, default=4.0, help="time for each runtime on each workload")
    parser.add_argument("--threads", type=workloads.positive_integer, help="all cores by default")
    arguments = parser.parse_args()

    rows = [("workload", "rushlight", PEER, "times as fast", "relative error")]
    for workload in arguments.workloads:
        model, inputs = workload.model(), workload.inputs()
        with (
            progress() as show_step,
            Comparison(
                model, [PEER], threads=arguments.threads, strict=True, show_step=show_step
            ) as comparison,
        ):
            error = comparison.check(inputs, TOLERANCE)[PEER]
            timings = comparison.time(inputs, seconds=arguments.seconds, rounds=arguments.rounds)
        ours, theirs = timings["rushlight"].median, timings[PEER].median
        ratio = f"{theirs / ours:.2f}"
        rows.append((workload.name, format_duration(ours), format_duration(theirs), ratio, f"{error:.1e}"))
    print_table(
        f"Median time of one run in float32 ({workloads.describe_processor()}, "
        f"threads: {comparison.threads}, {PEER} {comparison.versions[PEER]})",
        rows,
    )


if __name__ == "__main__":
    main()
