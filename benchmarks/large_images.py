"""The same comparison as `benchmarks.inference`, on depthwise networks whose tensors outgrow the caches."""

from functools import partial

from benchmarks import models
from benchmarks.inference import compare
from benchmarks.workloads import SENSITIVE_TOLERANCE, Workload

LARGE_IMAGES = [
    *(
        Workload(f"mobilenet-v2-{batch}", partial(models.mobilenet, "dynamo"), {"batch": batch})
        for batch in (1, 16)
    ),
    Workload(
        "text-detector-960x960",
        models.text_detector,
        {f"DynamicDimension.{axis}": size for axis, size in enumerate((1, 960, 960))},
        tolerance=SENSITIVE_TOLERANCE,
    ),
]

if __name__ == "__main__":
    compare("large-images", __doc__, LARGE_IMAGES)
