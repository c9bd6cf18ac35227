"""Every traceable record exports, and ONNX Runtime, or else ONNX's reference evaluator, agrees."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

import rushlight as rl
from rushlight.core.errors import UnsupportedError
from tests.onnx.exported import exported, feeds, run
from tests.operations.forms import TABLE
from tests.operations.samples import check_each, first_samples, samples
from tests.operations.test_operations_on_devices import outcome, size_names

pytestmark = pytest.mark.filterwarnings("ignore:the model's code")

REFUSED = {"randperm": "draws random bits"}


def call(sample, tensors):
    results = outcome(sample, [tensor.clone() for tensor in tensors])
    return [x for x in results if isinstance(x, rl.Tensor)]


def visible(tensors):
    """ONNX Runtime cannot hand bfloat16 to NumPy."""
    return [x.float() if x.dtype is rl.bfloat16 else x for x in tensors]


def evaluate(proto, arrays):
    try:
        return run(proto, *arrays)
    except runtime_errors.NotImplemented:
        # Only for want of a float64 kernel, which no cast can stand in for.
        values = onnx.shape_inference.infer_shapes(proto).graph.value_info
        assert any(value.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for value in values)
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(proto).run(None, feeds(proto, arrays))


def check(sample):
    record, tensors = sample.record, sample.tensors()
    expected = visible(call(sample, tensors))
    if not expected or any(x.dtype.is_complex for x in (*tensors, *expected)):
        return
    is_symbolic = record.symbolic and sample.call is record.calls[0]
    names = [size_names(x) if is_symbolic else None for x in tensors]
    proto = exported(lambda *given: visible(call(sample, given)), *tensors, dynamic_shapes=names)
    sample.assert_same(evaluate(proto, sample.arrays), expected, values=not record.random)


@pytest.mark.parametrize("record", [record for record in TABLE if record.traces], ids=repr)
def test_record(record):
    narrow = [name for name in ("uint8", "bool") if name in record.dtypes[1:]][:1]
    chosen = first_samples(record, record.calls) + (samples(record, narrow)[:1] if narrow else [])
    if record.name in REFUSED:
        with pytest.raises(UnsupportedError, match=REFUSED[record.name]):
            check(chosen[0])
    else:
        check_each(check, chosen)
