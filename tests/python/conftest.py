import ctypes
import functools
import os

import pytest

COMPUTE_CAPABILITY_MAJOR = 75

# PyTorch's idle threads would spin on the cores that the emulator and the other tests need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@functools.cache
def has_gpu() -> bool:
    """Asks the driver and not shapecut, so that a fault in shapecut cannot turn its tests into skips."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    major = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetAttribute(ctypes.byref(major), COMPUTE_CAPABILITY_MAJOR, 0):
        return False
    return major.value >= 8


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def fresh_torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()


def pytest_unconfigure(config):
    """Ends with the line that scripts/test adds to its own."""
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (len(stats.get(key, ())) for key in ("passed", "failed", "error", "skipped"))
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
