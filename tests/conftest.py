"""Settings for every test."""

import tempfile

import pytest


def pytest_configure(config):
    """Give the run an empty cache of compiled programs: it neither trusts nor fills the user's."""
    cache = tempfile.TemporaryDirectory(prefix="rushlight-test-cache-")
    config.add_cleanup(cache.cleanup)
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setenv("RUSHLIGHT_CACHE_DIR", cache.name)
    patch.setenv("RUSHLIGHT_CACHE_MIB", "256")  # The weights of large models are not worth writing.


@pytest.fixture(autouse=True, scope="session")
def no_quiet_fallback():
    """Fail where `compile` drops a program's results for NumPy's, which would hide a wrong kernel."""
    from rushlight.jit.settling import Settlement

    interpret = Settlement._interpret

    def only_without_a_program(settlement):
        if settlement.launch is not None:
            pytest.fail("a size that depends on data came out differently in generated code and in NumPy")
        return interpret(settlement)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Settlement, "_interpret", only_without_a_program)
        yield


@pytest.fixture
def no_early_checks(monkeypatch):
    """Leave bad values to generated code. `compile` would find them with NumPy as it records."""
    monkeypatch.setattr("rushlight.jit.calls.check_now", lambda trace, node: False)


@pytest.fixture
def generated(monkeypatch, tmp_path):
    """The names of the kernels' classes and of the functions that are generated from now on in this test."""
    from rushlight.kernels.launching import KernelWriter

    names, launch = set(), KernelWriter.launch

    def noting(writer, kind, nest, *others):
        kernel = launch(writer, kind, nest, *others)
        names.update(writer.module.definitions, [type(nest).__name__])
        return kernel

    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(KernelWriter, "launch", noting)
    return names
