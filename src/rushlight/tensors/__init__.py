"""The tensor core: `Tensor`, its views and versions, dispatch to primitives, autograd and the base tracer."""
