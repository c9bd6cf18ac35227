"""The kernel language. Running Python that uses it writes LLVM IR; nothing outside it does.

```python
with module.function("scale", [POINTER, int64]) as (k, (address, count)):
    data = address.to(float32)
    with k.loop(count) as position:
        data[position] = data[position] * 2.0
```
"""

from rushlight.kernels.language.kernel import POINTER, Kernel, Module, Variable
from rushlight.kernels.language.memory import Pointer
from rushlight.kernels.language.values import Operand, Value

__all__ = ["POINTER", "Kernel", "Module", "Operand", "Pointer", "Value", "Variable"]
