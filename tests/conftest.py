"""Settings for every test."""

import os
import tempfile

import pytest

# ONNX Runtime reports its use over the network, unless this is set when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_configure(config):
    """Give the run an empty cache of compiled programs: it neither trusts nor fills the user's.

    Have the compiler verify the graph after every pass, in child processes too.
    """
    cache = tempfile.TemporaryDirectory(prefix="rushlight-test-cache-")
    config.add_cleanup(cache.cleanup)
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setenv("RUSHLIGHT_CACHE_DIR", cache.name)
    patch.setenv("RUSHLIGHT_CACHE_MIB", "256")  # The weights of large models are not worth writing.
    patch.setenv("RUSHLIGHT_VERIFY", os.environ.get("RUSHLIGHT_VERIFY", "1"))


@pytest.fixture(autouse=True, scope="session")
def no_quiet_fallback():
    from tests.census import without_quiet_fallback

    with without_quiet_fallback():
        yield


@pytest.fixture
def no_early_checks(monkeypatch):
    """Leave bad values to generated code. `compile` would find them with NumPy as it records."""
    monkeypatch.setattr("rushlight.jit.calls.check_now", lambda trace, node: False)


@pytest.fixture
def generated(monkeypatch, tmp_path):
    """The names of the kernels' classes, storages and functions that this test goes on to generate."""
    from rushlight.kernels.launching import KernelWriter

    names, launch = set(), KernelWriter.launch

    def noting(writer, kind, nest, *others):
        kernel = launch(writer, kind, nest, *others)
        names.update(writer.module.definitions, [type(nest).__name__])
        if schedule := getattr(nest, "schedule", None):
            names.add(repr(schedule.engine.storage))
        return kernel

    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(KernelWriter, "launch", noting)
    return names
