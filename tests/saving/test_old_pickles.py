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
# the input (1, 1), with a rate and a momentum of 0.5. Its ONNX model multiplies by (3, 4).
WRITTEN_BY = {
    "ece12d9": """
eNqFVs1vG0UUXzu2Y9dpy0dbFMQhVKAmFx+gSBxQU6kRaVniUsKHkKhWs7tjv2nXs8vOTJqAIrWHlFoaqYcMN/4ChIT6F1DlVg6VOHBFXPgf
uMGb2fVHXJfa2t2ZN++9ee/3Pmbu1n5gJzz32zeruiEpF2lu9Gu5EpCwPsgOJX2ad6I022O8b3QrUDxj0e2EmkOUOMfVINvrBFGa085AJZKR
PCd7Ri8FOY1SLmSuIomsuu44jV7kccFyaHzvwFyphOZ786lZ9St+9cBAU9djuZdZ7brK3jfDB8Xqgq58YLrd7kf/4s+9fE+acHjlpUphv1ct
vwbJeiHKlNHnZt0Y+df4rBgcmqFE9fsoURPsW2r02VkRAQSt0bVtu4w2V/2F++bA3EMo+pTTnEir8K1ZsZzwOB1wKkRniq21OR4fGlg+wL1v
onOLvkdDXU/IHkWm5YkuzjuOKDoxGoxmND5mnBIrvXbP2JA1ZU4Yt6F5oNtBRnIyoBIF3GLjDrVqDNRWYRFOWLxhaYQ24n3fwMu62rs4QRnO
zsO4ibCue97jdYstLE/jihaON0X/PhmPD82DAlpdDzjSTFcgyCEj4jnm4OTS8ErN81YuF9vARqkBrqKs0s0gVL1e4RtOBmmsEuomrwSIAheM
cjnmeYhgBZCmt4XRZyb2ukQtyfWr7uuw1G3Ggx4lUuWo06/qpVTJKUJFhbqVZpINmLCevjpR6agd0Y+NXtje3JiKTUx7BGuiCEY1yc3m+l9F
kurmIB2guWowRWvFZJBRF0zf00tF8IKYRlgtSGhiNiGy6Y4ZojjZRVMwJYd6sYc+kQhMV5+KmfUeFTMSJnax3lOCxqardF1IIjGF2lGaJDSS
DKsTZ6WNMSvKtBkqhlVsl2olzWbpKnyIOJ8eGV2i/H+Jdcmlzd11+5TxfGNUbAJuYFS/e0EezJFTesllW9DPU5UJLB6X5o5mZ2gm3KAAY0yB
TYa3fA9u45MMYTAE3oV0CFlXEfgKvsaIYYBrKee7x3qAJXSKTDP6xHWcbRWTUZDh4hDeQ2gqd+aDUT0YQXH5Mro0N7UFbOPoc3y+fGhKa+Cq
bkmgK7g3TWzbxaoiMZHE6NdnzMMIYgco43lyywpsjZidmYiL9gw80pUBvu3fx3aPHacdTGQN/KxPO+GNCW0kDj+hcY/8M8IybeYkg3lMuPYF
SRSds6YriOvJov2u9pKUyLVjOLuydI3f1qXtF7HNxkXH+u47Lgctlms0REB/HSnde0YpPBmz7VuXTnXRpXnGIgp6YUslBo7gR8zXp07gUddK
0hCHvyBASwHjWHJZXrS3WeSPLbavTc3GPaDBeKakzU04Iti1sKuM5k8JhjUiWdFhbtp+hfXtshr+1CeD61lxVGwjcaKwxtEhA3/oepoJKo1/
RjfSnPUZx2Pbrq2cR6/Or6S9len8SYiQAbaCokrQZQoXurolVNi34bQtSoUEa2AxKC1+pgxG9Ma1YjDpczn9RrEcQwaPDxCIdIfmOYtdB1pD
H8fL6Ng/iGlx+DothZKu1VKe+/BEt3tsl8aBPZCtub5nGwpBz+0xAke67a4SQcl/CTubO6PhN3XfhBZU25FTThIUViH8Db/r07aNJiQfq8UA
H+0bge7GdIdF9NhlochGR7f+bhQcU6YyHtNd7Le1woRluzHumzCMPUkKMHWrp3jZZm2yvj17RRgvdwh+d0hZwbU+TZRN/vPPF3D7u/tYo08w
zDbh9JvP58+IjMD5ongvTeIXsIuERVb7rQt4uTqcex3kMk8xr2o4ctqWZ1kwrWJ7RlN75UsDO0U+qjr/AQw1KQo=
""",
    "1c5fba4": """
eNqFVktvHEUQ3l3vM+s4PPKQEQcTgbAltIcQJIRQHMkWTli8JpiHIhGNemZ6t9uZnRlmph0bZCk52HillnJwc+MXICSUX0DkCwqHSBy4Ii78
DARfd88+7GxgV7Pbj6qaqq++qu775e9uNwvms6cWZTWjYRolSl5KRMoC3mNZi5IeTVpeFO/ysKdkwxFhzL27AVVH0LgYin6823K8KKGtvggy
TpKE7Co56yTUi8I0S4SXQVRWjKSStdC3IkeqXdhXK0VXfas+UYvtYru0r1hdVvxsN9bWZYm/qwaHdndGFt9XnU7nw3/wMT/tQqbcwcoLRet/
oZT/KyzLGS8WSl48HcYwvuqndnCkBhnM70GjnPKvqZIXTqukjMAbWd7U2/C51J45UPvqAaDo0ZAmJNMGXz+tlpDQj/ohTdPWhFhjbTQ+Umx+
H+++g+Bq7QJ1ZSUguxRC82NbYdgyi2nLh8Nwo/oRDynR2ksPlE5ZPUsID3VqDmXTiUlC+jSDgtms3qPajGLlRVZjZzTebHaINvA+UOxFWepe
HaPMLkzDuA5YlwuFx8saWzY/iSs8HL0U8X08Gh+pQwutrDgh1lQnBcguJ+lz3MHk2mClXCgsXLevYau5BXYDukLWHVd0uzY2TPqRLwJqJi85
QCFMOQ2zkcxDgOWwKLqbKnl+7K8har5cuWH+DZayyUOnS0kmEthsl+RsJLKJhaJwZSOKM97nqY705bFJs9pKe76SM5trqxO58WmXoCZsMkpB
otaW/7QklfV+1Ie7oj+x1vBJP6Ymme2CnLXJc3zqoVqwUAebgGy0rQZQJztwBZQcyFoXMRGPqY6c87mOHoY5cQO9WemKlPqqI2QlzUgGCjW9
KAiol3FUJ2a5jz63ZVp3BUcV661yvqZZusg+AM7nhk7nKP8Xsa4Z2txf1k+ez1eHxZayW8jqN//Dgyl6Qs4atjm9JBJxiuIxNDdregY32S3K
2AhTxsfDrXaB3cUTDFh/wMIOiwYs7gjCbrMvkTEkuByF4c6JHqAXWpZpSp7ZwGzdToZJZlcH7B1AU7w3HYzS/hCK69cR0lRqp2wTo8/wfPFQ
5d6wG7KRMbqAd9NAt11UFfFJRpR85ZR7yCA6QJ7Ps+taYX0obNwELrKg2CNZ7ONXf9to9+g4TWesq9iP8pxRXh2vDdXZD3DuUft8qoXWEhKz
aULY+5wEgk7Zk0Xgeta238VuEJFs6QTOpixN49d1qfuFr9lYM6JvXzEc1FguUReA/jw0uvuMUfZkJLanQ5rrIKRpzgIFObMuAsWO2ffg61Oj
8KijNamL4U+HQGjW4SFqLk5sfzsN/YnN5s2J2agJVHkYi0yTkx0TtC20leH8KUFePRLbFnNHNywUuKE1+0OedTZie1ZsYnFssBwiIsV+l5Uo
Tmmm2udlNUp4j4fPNrqeThUO403qwa0NKwVcL2kbC5cR/uWFqLswJpo92AKSZg76hi0p4EPZmx3ZSIVrDOp+JlyCgqk5eXTP1MxwvXrTDsZN
MaFfCZ4gv+zxPkCLtmmScN+0qyXgMdoGCH8Df3tSGyvWSEdbyS8J7IlsdvkO9R19emt32wXdfQhQ0mcOO5ZNc+9wcvlraIPmQGe/igPl6gTo
9h2FJICycNlf7Dd5TvfcgCQjs2DD8Z5KEa5Pt7lHT9wsLHXNuo531UpMuMpDn+6gOZetC/P6xXhvwMETElgwZaMrwrwna2a/cfo+MdpuEfxv
k7zcyz0aCJ3Ry89XMO83l7dqjyDVmpzytefLxyTzmIlFhN0o8P9HPA24p61vvYWb2NHUu2OYJRGaWBkjY23+tAho5esDner7YeToKeSorHtR
P+YB2DBJMNw5xutzK/lw1JjZlcn0bPFsQro+lDZyW+/BZVnbiC2aI47O+bugD/ccw5UUuWugrD2emj75i6ziWqvPxoFOWxDYKsNBnKvhtHUP
0LD0I1r/Aj71i1A=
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
    expected = [functional.gelu, rl.gather, functional.unfold, rl.Tensor.unfold, rl.cond, rl.no_grad]
    assert old["functions"] == expected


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
