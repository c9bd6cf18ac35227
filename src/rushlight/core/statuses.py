"""ONNX Runtime's exceptions, one for each of its status codes.

Our errors derive from the ones that it raises for the same mistakes, so its users' handlers catch ours.
"""


class Fail(Exception):
    """A failure with no more exact status, such as sizes that an operator cannot take."""


class InvalidArgument(Exception):
    """An input, an index or an option that is not valid."""


class NoSuchFile(Exception):
    """A model's file that does not exist."""


class RuntimeException(Exception):
    """A failure inside an operator."""


class InvalidProtobuf(Exception):
    """A file that is not an ONNX model."""


class NotImplemented(Exception):
    """An operator, a type or a feature that has no implementation."""


class InvalidGraph(Exception):
    """A graph that breaks ONNX's rules."""


class EPFail(Exception):
    """A failure of an execution provider's device."""


# Programs name these in their handlers, but no error of ours corresponds to them.


class NoModel(Exception):
    """A session that has no model."""


class EngineError(Exception):
    """A failure inside another inference engine."""


class ModelLoaded(Exception):
    """A second model for one session."""


class ModelLoadCanceled(Exception):
    """A load that was stopped from another thread."""


class ModelRequiresCompilation(Exception):
    """A model that needs compiling, where that is forbidden."""


class NotFound(Exception):
    """A device or a library that is not registered."""


class DeviceReset(Exception):
    """A device that was reset during a run."""
