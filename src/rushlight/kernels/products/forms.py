"""The kernel for each form of a schedule."""

from __future__ import annotations

from dataclasses import replace

from rushlight.kernels.products.nest import ProductNest
from rushlight.kernels.products.schedule import Form
from rushlight.kernels.products.shallow import ShallowProductNest
from rushlight.kernels.products.unpacked import UnpackedProductNest
from rushlight.kernels.products.whole import WholeProductNest

_KERNELS = {
    Form.SHALLOW: ShallowProductNest,
    Form.WHOLE: WholeProductNest,
    Form.SLICED: ProductNest,
    Form.UNPACKED: UnpackedProductNest,
}


def in_best_form(nest: ProductNest) -> ProductNest:
    """Return the product in the first of its schedule's forms that can run it."""
    for form in nest.schedule.forms:
        # Products that end in one form share a kernel, whichever others they might have had.
        schedule = replace(nest.schedule, forms=(form,))
        kernel = _KERNELS[form](**vars(replace(nest, schedule=schedule)))
        if kernel.can_run():
            break
    return kernel
