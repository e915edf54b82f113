"""The package as other processes meet it: moved, installed, and with a user's tunings."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

import shapecut

PACKAGE = Path(shapecut.__file__).parent
SOURCE = Path(__file__).parents[2]
PRODUCT = "import numpy, shapecut; x = numpy.ones((1, 8), 'f'); print(shapecut.linear(x, x).item(), shapecut.__file__)"


def run(*command, **environment):
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_a_moved_package_works_without_pytorch(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "shapecut", symlinks=True)
    script = PRODUCT + "; import sys; assert 'torch' not in sys.modules"
    assert f"8.0 {tmp_path}" in run(sys.executable, "-c", script, PYTHONPATH=tmp_path)
    assert "mma" in run(sys.executable, "-m", "shapecut", "kernels", PYTHONPATH=tmp_path)


def on_a_fake_gpu(script, vendor, **environment):
    drivers = [PACKAGE.parents[1] / "lib" / f"fake-{each}" for each in vendor]
    if not all(folder.exists() for folder in drivers):
        pytest.skip("the tests' drivers were not built")
    places = dict(PYTHONPATH=PACKAGE.parent, LD_LIBRARY_PATH=":".join(map(str, drivers)))
    return run(sys.executable, "-c", script, **places, **environment)


@pytest.mark.parametrize(("version", "name"), [("hip='7.1'", "Fake Instinct"), ("cuda='13.0'", "Future GPU")])
def test_a_gpu_is_of_the_vendor_that_pytorch_was_built_for(version, name):
    script = f"""import sys, shapecut, types
sys.modules["torch"] = types.SimpleNamespace(version=types.SimpleNamespace({version}))
print(shapecut.explain("glu n=8 dtype=f32 act=silu", "cuda:0"))"""
    assert f"device     {name}" in on_a_fake_gpu(script, ["cuda", "hip"])


def test_a_build_with_no_kernels_for_the_gpu_says_so_once_and_compiles_them(tmp_path):
    script = """import sys, numpy, shapecut, types
sys.modules["torch"] = types.SimpleNamespace(version=types.SimpleNamespace(hip="7.1"))
shapecut.explain("glu n=8 dtype=f32 act=silu", "cuda:0")
del sys.modules["torch"]
x = shapecut.quantize(numpy.ones((1, 8), "f"), "f32").to("cuda:0")
print(shapecut.linear(x, x).numpy(), shapecut.linear(x, x).numpy())"""
    said = on_a_fake_gpu(script, ["hip"], SHAPECUT_CACHE=tmp_path)
    assert said.count("was built with no kernels for Fake Instinct") == 1 and "pip install" in said
    assert "[[8.]] [[8.]]" in said


def test_the_tool_finds_the_nvrtc_of_a_wheel(tmp_path):
    """This one knows an architecture that no toolkit does, and compiles everything to the same word."""
    source = """#include <string.h>
int nvrtcVersion(int *major, int *minor) { *major = 12; return *minor = 0; }
int size(void *program, size_t *bytes) { *bytes = 6; return 0; }
int get(void *program, char *text) { strcpy(text, "wheel"); return 0; }
int succeed(void) { return 0; }"""
    aliases = dict.fromkeys(["GetErrorString", "CreateProgram", "CompileProgram", "DestroyProgram"], "succeed")
    for output in ("ProgramLog", "PTX", "CUBIN"):
        aliases |= {f"Get{output}Size": "size", f"Get{output}": "get"}
    library = tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
    library.parent.mkdir(parents=True)
    (tmp_path / "nvrtc.c").write_text(source)
    names = [f"-Wl,--defsym=nvrtc{name}={alias}" for name, alias in aliases.items()]
    run("cc", "-shared", "-fPIC", *names, tmp_path / "nvrtc.c", "-o", library)
    build = [
        "build",
        "glu n=8 dtype=f32 act=silu",
        "--arch",
        "sm_990",
        "--cache",
        tmp_path,
        "-o",
        tmp_path / "glu.pack",
    ]
    run(sys.executable, "-m", "shapecut", *build, PYTHONPATH=f"{PACKAGE.parent}:{tmp_path}", SHAPECUT_NVRTC="")
    assert b"wheel" in (tmp_path / "glu.pack").read_bytes()


@pytest.mark.slow
def test_the_first_call_may_be_a_compiled_one():
    pytest.importorskip("torch")
    script = """import shapecut, torch
square = torch.compile(lambda x: shapecut.linear(x, x), fullgraph=True, backend="eager")
print(square(torch.ones(1, 8)))"""
    assert "[[8.]]" in run(sys.executable, "-c", script, PYTHONPATH=PACKAGE.parent)


@pytest.mark.gpu
def test_gpu_memory_without_pytorch():
    script = """import numpy, shapecut
x = shapecut.quantize(numpy.ones((1, 8), 'f'), 'bf16').to('cuda')
print(shapecut.linear(x, x).numpy())"""
    assert "[[8.]]" in run(sys.executable, "-c", script, PYTHONPATH=PACKAGE.parent)


def test_a_later_process_finds_what_was_tuned(tmp_path, device):
    def python(script):
        places = dict(PYTHONPATH=PACKAGE.parent, SHAPECUT_CACHE=tmp_path / "cache", XDG_DATA_HOME=tmp_path)
        return run(sys.executable, "-c", f"import shapecut; {script}", **places)

    explain = f"print(shapecut.explain('linear n=8 k=64 batch=2 dtype=f32', '{device}'))"
    before = python(explain)
    after = python(f"{explain}; shapecut.tune([(8, 64)], batch=2, dtype='f32', trials=1, device='{device}'); {explain}")
    later = python(explain)
    assert later.count("tuned") > before.count("tuned") and later in after
    (pack,) = (tmp_path / "cache/packs").rglob("*.pack")
    pack.write_bytes(pack.read_bytes()[:100])
    damaged = python(explain)
    assert before in damaged and "tune again" in damaged
    pack.unlink()
    pack.symlink_to("nowhere")
    dangling = python(explain)
    assert before in dangling and "tune again" in dangling


def test_a_child_forked_during_another_thread_s_kernel_can_run_one():
    script = """import os, signal, threading, numpy, shapecut
x, busy = numpy.ones((64, 512), 'f'), threading.Event()
def work():
    while True:
        shapecut.linear(x, x)
        busy.set()
threading.Thread(target=work, daemon=True).start()
for _ in range(3):
    busy.clear()
    busy.wait()
    if not os.fork():
        signal.alarm(60)
        os._exit(int(shapecut.linear(x[0], x[:1]).item() != 512))
    print("child", os.wait()[1], flush=True)
os._exit(0)"""
    assert run(sys.executable, "-c", script, PYTHONPATH=PACKAGE.parent).count("child 0") == 3


@pytest.mark.slow
def test_a_program_for_the_first_release_runs_unchanged(tmp_path, device):
    program = SOURCE / "tests/fixtures/released/first_program.py"
    places = dict(PYTHONPATH=":".join(sys.path), SHAPECUT_CACHE=tmp_path / "cache", XDG_DATA_HOME=tmp_path)
    done = run(sys.executable, program, device, tmp_path, **places).splitlines()
    optional = [part for part, needs in (("files", "gguf"), ("pytorch", "torch")) if find_spec(needs)]
    assert set(done) >= {"tensors", "products", "graphs", "selection", *optional}


@pytest.mark.slow
@pytest.mark.skipif("TEST_WHEEL_CACHE" not in os.environ, reason="scripts/test names the cache that makes it quick")
def test_a_wheel_gives_the_module_and_the_command(tmp_path):
    options = [f"SHAPECUT_CACHE={os.environ['TEST_WHEEL_CACHE']}", "SHAPECUT_ARCHS=", "SHAPECUT_GENERAL_ARCHS=cpu"]
    pip, site = (sys.executable, "-m", "pip"), tmp_path / "site"
    arguments = " ".join(f"-D{option}" for option in [*options, "CMAKE_C_FLAGS_RELEASE=-O0"])
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, SOURCE, CMAKE_ARGS=arguments)
    (wheel,) = tmp_path.glob(f"shapecut-{shapecut.__version__}-cp310-abi3-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "shapecut/py.typed" in names and all(name.startswith("shapecut") for name in names)
    run(*pip, "install", "--no-deps", "--no-index", "--target", site, wheel)
    assert f"8.0 {site}" in run(sys.executable, "-c", PRODUCT, PYTHONPATH=site)
    assert "mma" in run(site / "bin/shapecut", "kernels", PYTHONPATH=site)


@pytest.mark.parametrize(("name", "separator"), [("shapes.tsv", "\t"), ("SHAPES.CSV", ",")])
def test_tune_reads_any_list_whole_at_the_batch_that_is_spelt(tmp_path, name, separator):
    (tmp_path / name).write_text("n,k,dtype\n8,64,f32\n16,64,f32\n".replace(",", separator))
    slurm = {
        f"SLURM_ARRAY_TASK_{key}": "1" if key == "ID" else "0" if key == "MIN" else "4"
        for key in ("ID", "MIN", "COUNT")
    }
    places = dict(PYTHONPATH=PACKAGE.parent, SHAPECUT_CACHE=tmp_path / "cache", XDG_DATA_HOME=tmp_path, **slurm)
    script = f"import shapecut; shapecut.tune({str(tmp_path / name)!r}, batch='16', trials=1, device='cpu')"
    output = run(sys.executable, "-c", script, **places)
    assert set(re.findall(r"linear n=(\d+) k=64 batch=(\d+)", output)) == {("8", "16"), ("16", "16")}
