"""Pickles that earlier releases wrote still load, and new ones name the commonest classes publicly."""

import base64
import pickle
import pickletools
import subprocess
import sys
import zlib

import pytest

import rushlight as rl
from rushlight import nn

# Each is a compressed pickle of one dict. Its layer began as x0 + 2 x1 + 3, and has taken one step of SGD on
# the input (1, 1), with a rate and a momentum of 0.5. Its ONNX model multiplies by (3, 4), inside an If.
WRITTEN_BY = {
    "ece12d9": """
eNqNV8tvG0UYtx3bseukpTRNSVWJEAokF0tAkTigplKipsHEpZSHkKhWs96xZ7fr2e3uTpoAkdqDQy2N1EOGG38BQkI9c6DKrRyQkED0yAlx
4NIL4oLg+2bWj7hOiy175/E9ft9zZm/lv1yZzujPjlqUxYTyOIiUPBWJmPluiyVVSlo0qjaCcNvlLSXLluCh27juU7UHHLNctMPtqtUIIlpt
Cz9xSRSRbSWnrIg2Ah4nkWgkQCoLmlLJSe4Ykj1Vy3TUStZWX6j31GItW8t1FCvJgpNshyhd5tw3VfeO2Z2Q2bdUvV5/+1/46L9aJlF2d+WZ
rMGfyaVPBctyohEKJWdHzejZV3zfDPZUNwHxO8CRj91PqZInR1liRgCNzF/FbcCcq03sqo66Da5oUU4jkqDAs6NsEeFO0OY0jqtDZOW1/nhP
sbkO6L4Gxk3WMtSWBZ9sUyCaG8jivKoX46oDgAFG8R2XU4LcS7cVhqyURMTlGJo7smKFJCJtmgCD3izepChGsfwim2RH0N9squdt8PeuYsdl
rnlu4GV2cpyPS+DW5Uzm/jL6ls0N+xUQ9pWCfe/2x3vqjnGtLFgc1lQ9BifbLokPgQOT892VfCYzf8GoYaupBHYJeIUsWbZoNo1tMGkHjvCp
njxrgRd47FKe9GnugrMsFgTXYyVnBnh1oqbLhUv6qX0pKy63mpQkIgKZtZycCkQytJAVtiwHYeK23RgtPTEQqVercctRcuLq2upQbBzaJFAT
Jhg5P1Jry7+ZJJWldtAGuKI9tFZ2SDukOpi1jJwywbMc2oBqgYUSZBN4NthUXWAnWwAFUrIrJ5tgE2kwVZdHHRetB8EusX3cLDRFTB1VF7IQ
JySBFKo0At+njcSF6oRZitFxTZmWbOFCFeNWPl3DLF1kF8HPx3qgUy8/KbHO67S5tYy/NJ5nesUWsysQ1c+ekgdj+ISc0tlmtaJAhDEUj05z
vYYzgMmuUMb6PmXuYOjVMuw6/Pwua3cZr7Ogy8K6IOxj9glEDAKcDzjfOtADcKFqMk3JI5dhtmEmvSCzc132Brgme3O8M3KdnisuXACTxqZ2
zK7C6AP4fXRXpWjYJVlOGJ0H3dTHtgtVRRySECVPj8CDCEIHSOM5vYEMGz1iDRP8IjOK3ZPZNvzjtwbtHjpOxRrwKvaNPKaZVwdrPXb2NYC7
V5uJkWgtIiEbRwR7HxJf0DF7Mgt+nTbtd7HpByRZOuBnXZa68WNdYr9wMBsnNenrr+kcRF8uURsc+n1P6PZjQtmDPtkOmnS0DiaNA1RawdOJ
8ARd8uuSzDZUR3erTTRBPRbJJWyV9qvDB9LnYw+kbBZjHLN7dWqzn1NtufUm6vmDPQSRP3Z02lYgvtyyoXNB7bLvDOXSwLjwKcb1ZE9sCB+F
/8322VdQeY/0Lqrv6CBTP6ZPUHPj/6qp0xaI9cpw4LL9jvJyMDigSujRLoxg8VtQPWW5HDpWGJnTYTRxD2xW1odm/RZadHkoEixttk+g6UNT
7s1/JFAVDRKaBn0N2z20R90UFr3jgE1OW5dDc9pehY2B0DyHnFDsF1kIwpgmqjYji0Hktlyu5Bncm1/oJcfCfNCcH65Dn8SJBS1VQ3ilLsux
sFtYENjkhe09D4qNGm8BHfW79yI8ajPeWUQ0a6SvN0fkei/DLpbQQ4whBcHeYlbfydif3omByFlN5j2nH+wR8U6nfMjlnTG7oxD+OgDhlIEA
OXMYhoMIhE2Ezf45FIVOgx4QCNIhKLxJ/BsDBLJqPBCQNYJCCJtCl5600qR4rFH31ovrZjA4iSN6Q7gRNBV2vwO5FmzSKHIdfUYuQRr1twH4
RQQ3ZZkbohZk5NRRUHo5ZQ9kpeluUcfCWyPmQi2Dpx6B3MK7DtuXFX3ftVL683D86osk+0HsKhtTF68NASc+MEPeoDPZT/IYHvc+ifqSoZL2
d1QMRjt0023QA5da0zX1Olq9aiiG0LrcoVtwL8gbFHOoG1T7LhQZ8U3KynJT8PQ6gHX+0uhVtr9dJfDcJOlJk29RX2CTXjicQevX7w3FFoEI
Y2XLFw6nD0nSYNoWwZuB7zyFPPbdBkr3BHhvb8xrCxyaLHBA3gkTzg0zr8YhuEDtjX3R4UkUQKXnYaT1z42SQLk7ePuk+DITWDgFOiqq/wFT
fCKA
""",
    "1c5fba4": """
eNqNV8uLHMcZn5mdnZ3RrlZ29PIKQdaKgncJHrAsQw5BEqyIpEx2ZGnzwBDTVHfXTFWrp7vV3bXW2hbIh1E0UCDCVm76C0Ig6JxDzF6MfBAY
EqJjTiGHXHwJvhj7V1U9j52dlbJLT9fjq+/5+776+kH1j+3lkvm7r9ZkLadRFqdKnk5FxkLeZXmTki5Nm16c7PCoq2TDEVHCvTshVbs4cSoS
vWSn6XhxSps9EeacpCnZUXLJSakXR1meCi8HqZw3lEouRL4l2VWtUl9tlF31e3VbrbXKrUpfsbqc9/OdRHOXFf5TNXhkd+dk+Weq3W7/4jv8
mZ9WKVfuYOO1stW/VCneCstyzkuEkqemzRjaV/uVHeyqQQ7293GimvGPqZInp49kjEAbWd3S29C50pp7qPrqM7iiSyOaklwzPD99LCWRH/ci
mmXNCbLGtdF4V7GVPmR/COMWWiXqyvmQ7FAQrYx5RVHTLGZNHwpDjdoveUSJPr3+mdIhq+cp4ZEOzSO56CQkJT2a44DZrH1ENRvFqmtsgR3R
/mZLQ2/D3w8Ve11WOhfHXmYnZ/m4DrdeLpU+v6x9y1Ym/QoNR0Jh3/uj8a56ZF0r550Ia6qdwckuJ9kh6mByabBRLZVWr1gx7GrBgV3HWSHr
jis6HWsbJr3YFyE1kx848EKUcRrlI5rHcJbD4vhOpuSJsb4GqMXy/HXzNr6UizxyOpTkIgXPVkUuxSKfWCgLVzbiJOc9nmlLj49ZmtVm1vWV
nNu6dnUiNj7tEOSEDUYlTNW1y/+yIJX1XtyDuqI3sdbwSS+hJpitklyywXN86iFbsFAHmuDZeFsNcJzcgyqA5EAudGAT8Zhqy2Wfa+vBmBM3
1JvzHZFRX7WFnM9ykgNCi14chtTLObITs0JHn9s0rbuCI4v1VrVY0yhdYz+Hn48NlS68/DJgXTKweXBZP0U8zw6TLWO3ENVPXoGDGeeEXDJo
c7ppLJIMyWNgbtb0DGqyW5SxkU8ZHw+DVondwRMOWG/AojaLByxpC8I+YL9DxBDgahxF9/bVAL3QtEhT8shNzDbtZBhkdnHA3oNryh/Ndkal
P3TFlSswaSa0M7aF0a/x/PaxKrRh12UjZ3QVsmmoyy6yivgkJ0qemVIPEUQFKOJ5dFMf2BwSGzXhF1lS7Kks9/Cr/1so96g4i874rGJ/lsfM
4avjteFx9ico97R1ItNE11KSsFlE2PsNCQWdsSfL8OtRW37XOmFM8vV9fjZpaQq/zktdL3yNxgVD+u4Fg0Hty3XqwqF/GzLdOcCUPRuR3dcm
Lbdh0iyF6hv6diJRrl3yz3VZ9lTfVKttbYI6EMl1XSrddyYvpE9nXkjlso5xxp62qcv+Xkir3OhoOf9hL8Dyed/AdhHxjRwXlQu5y/5qKdfH
xiWvMG7Ie25ThJr5N2yPPUHmfW12tfi+CTINM/oSMXf/XzFt2gXboIELl+31VVDBYJ8oYUYPMcLiXx5B9pLDI5SsJLXXwzRy920u3piYjWpo
jUeJyHVusz2Cqo+qPJw/J0gLjyS2Qn+o6z3qo6kKa8HrUE4edW4m9rrdwsaYaTUCKBT7h5yPk4zmqnVC1uKUd3l08K7oarSjn9miHlS7aakA
zbOax+q5IYrOrcad1XHC2gYhJFnuoP4add9qy0YmXMNP3wjCDX4IJa1KwTnt1X8HP8KrdSI4j1fwljbhlBVzozNDQPATUOjE22Mv2BMKCcHb
ZdPJsf8Gx8e8Txmy4A3zYl+T4Mzo3BManLW707r876Aup60ugNvLlZlURbhEuOzbQ9UxKBpqhBAfok6woH8O0wjIPFwjMJ1SRwiXotovOAW2
DhT84Xrthh2Mb/SU3hU8RXFin/cB2Xibpin3zV27DjSOtmHBLa3gkmM7TcPI8mlrRkWTy57JxQ6/R31Hd58aJq2Svj0JIKp7JrYnF03f7BT0
l3CNm4aUfSkeKldngG4/4oiEOAxIaa+yr+Qx3TaEJB1xRkbu3VcZjPbpNvfovubYVl+zrq2+aikmtOWRT++hv6haLVa0bIgOOXKVhBbNstER
UdFW6Hrx4+mWeLTdJHhvk+LGqnZpKHRGnTv8gJFvvj9qXYIo6wIh3zycPiG5x4wtIurEof8K8izknuYePID3dmd8/uDyZbEPfsdtODftvJkl
cIHanfnBFOVpjJu7ipGRvzJNgkrg6y6W6o+i2NFT0FFZ9+JewkOgaBKYaLTH68sbxXDUjbALkwENeD5BXR9SG7rgDxqYCzcT6/8Rtpf9HWCO
e44BWIZoN1CMPZ6Z5uALWcO3nG4IBzrQYWjrIrrP4hhaTJT+20o/ovk9hK2Nog==
""",
}


def content_of(release):
    return zlib.decompress(base64.b64decode(WRITTEN_BY[release]))


@pytest.fixture(params=WRITTEN_BY)
def old(request):
    return pickle.loads(content_of(request.param))


def test_values(old):
    assert (type(old["tensor"]), old["tensor"].dtype, old["tensor"].tolist()) == (rl.Tensor, rl.int64, [1, 2])
    assert (type(old["size"]), old["size"]) == (rl.Size, (2, 3))
    assert rl.equal(old["generator"].get_state(), rl.Generator().manual_seed(7).get_state())


def test_functions(old):
    functional = nn.functional
    expected = [functional.gelu, rl.gather, functional.unfold, rl.Tensor.unfold, rl.Tensor.split]
    assert old["functions"] == [*expected, rl.cond, rl.no_grad]


def test_training_goes_on(old):
    layer = old["layer"]
    assert (type(layer.weight), layer.weight.tolist()) == (nn.Parameter, [[0.5, 1.5]])
    layer(rl.ones(2)).sum().backward()
    old["optimiser"].step()
    assert layer.weight.tolist() == [[-0.25, 0.75]]


def test_an_onnx_module_runs(old):
    assert old["onnx"](rl.tensor([1.0, 2.0])).tolist() == [3, 8]


def test_a_compiled_module_runs_in_a_process_that_has_imported_nothing():
    script = """if True:
        import pickle, sys
        old = pickle.load(sys.stdin.buffer)
        print(old["compiled"](old["tensor"].float()).item(), old["compiled"].stats.compilations)
    """
    output = subprocess.check_output([sys.executable, "-c", script], input=content_of("1c5fba4"))
    assert output.split() == [b"6.0", b"1"]


def test_a_name_that_no_release_had_is_refused():
    with pytest.raises(AttributeError, match="nonesuch"):
        pickle.loads(b"crushlight.eager.tensor\nnonesuch\n.")


def test_new_pickles_name_the_top_of_the_package():
    content = pickle.dumps([rl.ones(2), rl.Size([2]), rl.Generator()], protocol=2)
    names = [name.split() for opcode, name, _ in pickletools.genops(content) if opcode.name == "GLOBAL"]
    assert {module for module, _ in names if module.startswith("rushlight")} == {"rushlight"}
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0].tolist())"
    assert subprocess.check_output([sys.executable, "-c", script], input=content).strip() == b"[1.0, 1.0]"
