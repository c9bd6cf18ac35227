"""Each version of the elementwise, indexing and shape operators takes every type that its schema allows."""

import numpy as np
import onnx
import pytest
from single_nodes import eager, node_model

from rushlight.onnx.registry import find_operator

# Stands for a matrix of the type under test. Every type but float8e8m0 holds its 0 and 1.
T = object()
MATRIX = np.float32([[1, 0], [1, 1]])
PAIR, ONE, ROWS = np.int64([1, 2]), np.int64([1]), np.int64([[1, 0], [0, 1]])
UNARY = (
    "Abs Neg Sqrt Floor Ceil Round Exp Log Reciprocal Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh "
    "Atanh Erf Sign Shrink Clip IsNaN IsInf Identity Shape Size Flatten Transpose Squeeze NonZero Trilu "
    "EyeLike Unique Det Dropout"
)
BINARY = "Add Sub Mul Pow Sum Max Min Mean Equal Less Greater LessOrEqual GreaterOrEqual"
CASES = {
    **{name: ([T], {}) for name in UNARY.split()},
    **{name: ([T, T], {}) for name in BINARY.split()},
    "Where": ([MATRIX > 0, T, T], {}),
    "Concat": ([T, T], {"axis": 0}),
    "Reshape": ([T, np.int64([4])], {}),
    "Expand": ([T, np.int64([3, 1, 1])], {}),
    "Tile": ([T, PAIR], {}),
    "Gather": ([T, ONE], {}),
    "GatherElements": ([T, ROWS], {}),
    "GatherND": ([T, ROWS], {}),
    "ScatterElements": ([T, ROWS, T], {}),
    "ScatterND": ([T, np.int64([[1], [0]]), T], {}),
    "Compress": ([T, np.array([False, True])], {"axis": 1}),
    "ReverseSequence": ([T, PAIR], {}),
}
SCHEMAS = onnx.defs.get_all_schemas_with_history()


def typed(array, dtype):
    return np.where(array, "1", "").astype(object) if dtype.kind == "O" else array.astype(dtype)


@pytest.mark.parametrize("name", CASES)
def test_types_agree_with_float32(name):
    pattern, attributes = CASES[name]

    def result(opset, dtype):
        inputs = [typed(MATRIX, dtype) if given is T else given for given in pattern]
        return eager(node_model(name, inputs, opset=opset, **attributes), inputs)[0]

    for opset in {max(each.since_version, 7) for each in SCHEMAS if each.name == name}:
        assert find_operator("", name, opset)
        schema, expected = onnx.defs.get_schema(name, opset), result(opset, np.dtype(np.float32))
        for text in schema.inputs[next(place for place, given in enumerate(pattern) if given is T)].types:
            if not text.startswith("tensor(") or "e8m0" in text:
                continue
            dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, text[7:-1].upper()))
            actual = result(opset, dtype)
            wanted = typed(expected, dtype) if expected.dtype == np.float32 else expected
            assert actual.dtype == wanted.dtype, (opset, text)
            if actual.dtype == object:
                assert actual.tolist() == wanted.tolist()
            else:
                np.testing.assert_allclose(np.complex128(actual), np.complex128(wanted), 1e-2, err_msg=text)
