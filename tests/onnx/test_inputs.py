"""What a loaded model and a session accept, and what they say about the rest."""

import numpy as np
import pytest
from onnx_models import parse

import rushlight as rl

TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)
IDS = np.array([3, 0, 1])
SHIFT = np.arange(6, dtype=np.float32).reshape(3, 2)
MODEL = parse(
    """(int64[n] ids, float[n, 2] shift) => (float[n, 2] total, float[?, 2] rows) {
        ["embed"] rows = Gather(table, ids)
        ["/add"] total = Add(rows, shift)
    }""",
    table=TABLE,
)


@pytest.fixture(scope="module")
def session():
    return rl.onnx.InferenceSession(MODEL.SerializeToString(), providers=["CPUExecutionProvider"])


@pytest.fixture(params=["module", "session"])
def first_output(request):
    if request.param == "module":
        return lambda **inputs: rl.onnx.load(MODEL)(**inputs)[0].detach().numpy()
    return lambda **inputs: request.getfixturevalue("session").run(None, inputs)[0]


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "spelling",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: x.astype(x.dtype.newbyteorder(">")),
        unaligned,
        np.ndarray.tolist,
        rl.tensor,
    ],
)
def test_arrays_as_people_pass_them(first_output, spelling):
    np.testing.assert_array_equal(first_output(ids=spelling(IDS), shift=spelling(SHIFT)), TABLE[IDS] + SHIFT)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"ids": IDS}, rl.InputError, 'input "shift" is missing: the model takes "ids", "shift"'),
        ({"id": IDS, "shift": SHIFT}, rl.InputError, 'there is no input "id", input "ids" is missing'),
        ({"ids": IDS, "shift": SHIFT, "table": TABLE}, rl.InputError, 'there is no input "table"'),
        ({"ids": IDS[None], "shift": SHIFT}, rl.InputError, r'"ids" must have shape \[n\], got \[1, 3\]'),
        ({"ids": IDS, "shift": SHIFT.T}, rl.InputError, r"\[n, 2\], got \[2, 3\]: axis 1 is 3, not 2"),
        ({"ids": IDS.astype(np.int32), "shift": SHIFT}, rl.InputError, '"ids" must be int64, got int32'),
        ({"ids": IDS, "shift": rl.tensor(IDS)}, rl.InputError, '"shift" must be float32, got int64'),
        ({"ids": [0.5], "shift": SHIFT}, rl.InputError, '"ids" must be int64, got values of float64'),
        ({"ids": [2**63], "shift": SHIFT}, rl.InputError, f"cannot hold {2**63}"),
        ({"ids": IDS, "shift": [[1, 2], [3]]}, rl.InputError, '"shift" must be rectangular'),
        ({"ids": None, "shift": SHIFT}, rl.InputError, "got NoneType"),
        ({"ids": IDS + 4, "shift": SHIFT}, rl.IndexRangeError, 'index . .* size 4\n  in node "embed"'),
        (
            {"ids": IDS, "shift": SHIFT[:2]},
            rl.ShapeError,
            'disagree on dimension "n": "ids" has 3, "shift" has 2\n  in node "/add" of the model',
        ),
    ],
)
def test_bad_inputs_are_named_and_do_no_harm(first_output, inputs, error, message):
    with pytest.raises(error, match=message):
        first_output(**inputs)
    np.testing.assert_array_equal(first_output(ids=IDS, shift=SHIFT), TABLE[IDS] + SHIFT)


def test_inputs_may_disagree_where_the_nodes_allow(first_output):
    np.testing.assert_array_equal(first_output(ids=IDS, shift=SHIFT[:1]), TABLE[IDS] + SHIFT[:1])


def test_inputs_by_position():
    module = rl.onnx.load(MODEL)
    np.testing.assert_array_equal(module(IDS, shift=SHIFT)[1].detach().numpy(), TABLE[IDS])
    with pytest.raises(rl.InputError, match='"ids" is given twice'):
        module(IDS, ids=IDS)
    with pytest.raises(rl.InputError, match="got 3 inputs by position"):
        module(IDS, SHIFT, SHIFT)


def test_an_initializer_that_is_an_input_may_be_replaced():
    model = parse('(float[1] w, float[?] "self") => (float[?] y) { y = Add("self", w) }', w=np.float32([1]))
    session = rl.onnx.InferenceSession(model)
    assert session.get_inputs() == [rl.onnx.NodeArg("self", "tensor(float)", [None])]
    assert session.run(None, {"self": [1, 2]})[0].tolist() == [2, 3]
    assert session.run(None, {"self": [1, 2], "w": [5]})[0].tolist() == [6, 7]


def test_a_session_describes_its_model(session):
    assert [
        (each.name, each.type, each.shape) for each in (*session.get_inputs(), *session.get_outputs())
    ] == [
        ("ids", "tensor(int64)", ["n"]),
        ("shift", "tensor(float)", ["n", 2]),
        ("total", "tensor(float)", ["n", 2]),
        ("rows", "tensor(float)", [None, 2]),
    ]


def test_a_session_gives_the_outputs_asked_for(session):
    rows, total = session.run(["rows", "total"], {"ids": IDS, "shift": SHIFT})
    np.testing.assert_array_equal(rows, TABLE[IDS])
    np.testing.assert_array_equal(total, TABLE[IDS] + SHIFT)
    with pytest.raises(rl.InputError, match='no output "sum": the model gives "total", "rows"'):
        session.run(["sum"], {"ids": IDS, "shift": SHIFT})


def test_a_session_compiles_once_for_every_size():
    session = rl.onnx.InferenceSession(MODEL, strict=True)
    for size in (1, 3, 0, 2):
        (total,) = session.run(["total"], {"ids": IDS[:size], "shift": SHIFT[:size]})
        np.testing.assert_array_equal(total, (TABLE[IDS] + SHIFT)[:size])
    assert session.stats.compilations == 1


def test_a_session_refuses_options_of_another_class():
    with pytest.raises(rl.UnsupportedError, match="sess_options"):
        rl.onnx.InferenceSession(MODEL, object())
