"""Installs what `make wheel` wrote into new environments, and uses it as a user would.

`make check-install` runs this. Programs get an empty PATH, and so no compiler and no LLVM.
"""

import importlib.util
import platform
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy
import pytest
import torch
import transformers

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
DIST, TOOLS = CHECKOUT / "dist", CHECKOUT / "build" / "wheel"
WHEELS = sorted(DIST.glob("*.whl"))
ARCHIVES = CHECKOUT / "tests" / "data" / "archives" / "2.14"
TEXT = ARCHIVES / "text.pt2"
MACHINE = platform.machine()
SYSROOT = TOOLS / "libraries" / f"{MACHINE}-conda-linux-gnu" / "sysroot"
OWN_PYTHON = "{}.{}".format(*sys.version_info)
NEWEST_PYTHON = "3.14"


@pytest.fixture(autouse=True, scope="module")
def outside_the_checkout(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        patch.chdir(tmp_path_factory.mktemp("work"))
        yield


def execute(*words, status=0, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def bare(*words, status=0, **variables):
    return execute(*words, status=status, env={"PATH": "", "FIRESTEEL_CACHE_DIR": "", **variables})


def on_old_system(*words):
    """With the loader and the libraries of glibc 2.28, and the libstdc++ of GCC 7."""
    loader = SYSROOT / "lib64" / "ld-2.28.so"
    runtime = TOOLS / "oldest-libstdcxx" / "lib"
    folders = f"{SYSROOT}/lib64:{runtime}:{TOOLS}/libraries/lib"
    options = ("--inhibit-cache", "--library-path", folders)
    return bare(loader, *options, *words, LD_PRELOAD=str(runtime / "libstdc++.so.6"))


class Environment:
    def __init__(self, folder, version):
        base = TOOLS / f"python{version}"
        if not base.exists():
            channel = ("--override-channels", "--channel", "conda-forge")
            execute("micromamba", "create", "-yp", base, *channel, f"python={version}")
        execute(base / "bin" / "python", "-m", "venv", "--without-pip", folder)
        self.python, self.command = folder / "bin" / "python", folder / "bin" / "firesteel"
        self.site = folder / "lib" / f"python{version}" / "site-packages"
        self.pip = [TOOLS / "python3.12/bin/python", "-m", "pip", "--python", self.python]

    def install(self, *words):
        execute(*self.pip, "install", "--no-compile", *words)

    def install_wheel(self):
        self.install("--no-index", "--no-deps", "--find-links", DIST, "firesteel")

    def borrow_torch(self):
        (self.site / "borrowed.pth").write_text(sysconfig.get_path("platlib"))

    def folder(self, flag):
        return Path(bare(self.python, "-m", "firesteel", flag).strip())


@pytest.fixture(scope="module", params=["3.11", "3.12", NEWEST_PYTHON])
def with_numpy(request, tmp_path_factory):
    # A space in the path must not break the command.
    environment = Environment(tmp_path_factory.mktemp("with numpy"), request.param)
    environment.install_wheel()
    environment.install("firesteel")
    installed = {path.name.partition("-")[0] for path in environment.site.glob("*.dist-info")}
    assert installed == {"firesteel", "numpy"}
    return environment


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("with_torch"), OWN_PYTHON)
    environment.install_wheel()
    environment.borrow_torch()
    assert environment.folder("--prefix") == environment.site / "firesteel"
    return environment


def check_the_command(launch, command):
    recorded = numpy.load(TEXT.with_suffix(".npz"))
    numpy.savez("inputs", *(recorded[name] for name in recorded if name.startswith("in")))
    launch(command, "run", TEXT, "--input", "inputs.npz", "--output", "outputs.npz")
    expected = [recorded[name] for name in recorded if name.startswith("out")]
    for ours, theirs in zip(numpy.load("outputs.npz").values(), expected, strict=True):
        numpy.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
    assert "kernels" in launch(command, "explain", TEXT, "--runs", 2)
    Path("outputs.npz").unlink()
    assert "Examples:\n  firesteel run" in launch(command, "run", "--help")


def test_there_is_a_wheel_for_each_python_and_a_source_archive():
    tags = [wheel.name.split("-", 2)[2] for wheel in WHEELS]
    assert tags == [f"{abi}-manylinux_2_28_{MACHINE}.whl" for abi in ("cp311-cp311", "cp312-abi3")]
    assert len(list(DIST.glob("*.tar.gz"))) == 1


@pytest.mark.parametrize("wheel", WHEELS, ids=lambda wheel: wheel.name.split("-")[2])
def test_a_wheel_is_small_and_portable_and_hides_its_libraries(wheel, tmp_path):
    assert wheel.stat().st_size < 50e6
    verdict = execute(TOOLS / "python3.12" / "bin" / "auditwheel", "show", wheel)
    assert int(re.search(r'following\s+platform\s+tag:\s+"manylinux_2_(\d+)', verdict)[1]) <= 28

    zipfile.ZipFile(wheel).extractall(tmp_path)
    assert list(tmp_path.glob("*.dist-info/licenses/llvm*"))
    module, library = sorted(tmp_path.rglob("*.so*"))

    def exported(file):
        return execute("nm", "--dynamic", "--defined-only", "--just-symbols", file).split()

    of_c = {name for name in exported(library) if not re.match(r"_Z\w{1,4}9firesteel", name)}
    header = (tmp_path / "firesteel" / "include" / "firesteel" / "llm.h").read_text()
    assert of_c == set(re.findall(r"(firesteel_llm_\w+)\(", header))
    assert exported(module) == ["PyInit__core"]
    assert module.stat().st_size < 5e6


def test_numpy_is_enough(with_numpy):
    check_the_command(bare, with_numpy.command)
    assert "No such file" in bare(with_numpy.command, "inspect", "absent.pt2", status=1)
    bare(with_numpy.python, HERE / "load_and_fork.py", TEXT)


@pytest.fixture(scope="module")
def language_model(with_torch, tmp_path_factory):
    """A folder that the wheel has exported, and the script that checks it against eager."""
    folder = tmp_path_factory.mktemp("language_model")
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=99,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        initializer_range=0.2,
        eos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder / "source")
    command = with_torch.command.with_name("firesteel-llm")
    bare(command, "export", folder / "source", "--output", folder / "export")
    expected = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=20)[0, 3:].tolist()
    engine = f"firesteel.llm.Engine({str(folder / 'export')!r})"
    script = (
        f"import firesteel; assert {engine}.generate([5, 6, 7], max_new_tokens=20) == {expected}"
    )
    return folder / "export", script


def test_the_engine_needs_no_extra_until_it_serves(with_numpy, language_model):
    folder, script = language_model
    bare(with_numpy.python, "-c", script)
    command = with_numpy.command.with_name("firesteel-llm")
    assert "firesteel[llm]" in bare(command, "serve", folder, "--port", 0, status=1)


def test_the_engine_runs_on_glibc_2_28(with_torch, language_model):
    on_old_system(with_torch.python, "-c", language_model[1])


def test_resnet50_through_torch_compile(with_torch):
    print(bare(with_torch.python, CHECKOUT / "examples" / "resnet50.py"))


def test_on_glibc_2_28(with_torch):
    asking = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    assert on_old_system(with_torch.python, "-c", asking) == "glibc 2.28\n"
    check_the_command(on_old_system, with_torch.folder("--prefix") / "bin" / "firesteel")
    print(on_old_system(with_torch.python, CHECKOUT / "examples" / "resnet50.py"))


def test_a_library_that_is_built_here_runs_on_glibc_2_28(with_torch, tmp_path):
    for name in ("text", "vision"):
        execute(with_torch.command, "build", ARCHIVES / f"{name}.pt2", "--output", tmp_path)
        for side in ("in", "out"):
            recorded = numpy.load(ARCHIVES / f"{name}.npz")
            for position, key in enumerate(key for key in recorded if key.startswith(side)):
                recorded[key].tofile(tmp_path / f"{name}.{side}{position}")
    source = CHECKOUT / "tests" / "consumers" / "use_models.c"
    (gcc,) = TOOLS.glob("libraries/lib/gcc/*/*")
    flags = (f"--sysroot={SYSROOT}", f"--gcc-install-dir={gcc}", "-fuse-ld=lld", "-I", tmp_path)
    execute("clang-19", *flags, source, *tmp_path.glob("*.so"), f"-Wl,-rpath,{tmp_path}", "-lm")
    on_old_system("./a.out", tmp_path)


def test_routines_run_and_link_on_glibc_2_28(with_torch, tmp_path):
    class Spectra(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.svdvals(torch.fft.rfft(x).abs())

    x = torch.randn(5, 12)
    torch.export.save(torch.export.export(Spectra(), (x,)), "spectra.pt2")
    numpy.save("x.npy", x.numpy())
    command = with_torch.folder("--prefix") / "bin" / "firesteel"
    on_old_system(command, "run", "spectra.pt2", "--input", "x.npy", "--output", "y.npy")
    numpy.testing.assert_allclose(numpy.load("y.npy"), Spectra()(x), rtol=1e-4)
    execute(command, "build", "spectra.pt2", "--output", tmp_path)
    loading = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
    on_old_system(with_torch.python, "-c", loading, tmp_path / "libspectra.so")


@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize("neighbour", ["numba", "triton"])
def test_another_llvm_shares_the_process(with_torch, neighbour, order):
    if neighbour == "numba":
        with_torch.install("numba==0.68.1")
    elif importlib.util.find_spec("triton") is None:
        pytest.skip("this PyTorch came without Triton")
    script = HERE / "share_a_process.py"
    bare(with_torch.python, script, TEXT, neighbour, order, TRITON_CACHE_DIR=order)


def test_the_cmake_package_builds_programs(with_torch, tmp_path):
    package = with_torch.folder("--cmake-dir")
    execute("cmake", "-S", HERE / "consumer", "-B", tmp_path, f"-Dfiresteel_DIR={package}")
    execute("cmake", "--build", tmp_path)
    assert bare(tmp_path / "consumer", TEXT) == "tensor([3., 3.])\nrefused\n"
    assert (with_torch.folder("--include-dir") / "firesteel" / "program.h").exists()
    assert (with_torch.folder("--library-dir") / "libfiresteel.so").exists()


def test_installing_from_git(tmp_path):
    """With the toolchain of the wheels, whose objects are in the cache."""
    environment = Environment(tmp_path / "venv", OWN_PYTHON)
    setting = 'source scripts/wheel-environment.sh "$0" && TMPDIR=$0 CCACHE_READONLY=1 "$@"'
    install = (*environment.pip, "install", "--no-deps", f"git+file://{CHECKOUT}")
    execute("bash", "-c", setting, tmp_path, *install, cwd=CHECKOUT)
    environment.borrow_torch()
    check_the_command(bare, environment.command)
    bare(environment.python, CHECKOUT / "examples" / "resnet50.py")
