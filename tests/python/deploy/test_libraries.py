"""firesteel build, used from C; and the C++ library, used through CMake."""

import json
import platform
import re
import runpy
import shutil
from pathlib import Path

import pytest
import safetensors.numpy
import torch
import torchvision
from built import STRICT_C, assert_fits_glibc_2_28
from exporting import BUILD, CHECKOUT, CONSUMERS, TEXT, VISION, command, execute, recorded, save

DRIVER = CONSUMERS / "use_models.c"
LOAD_FAILED = 3

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


def build(folder, archive, *options):
    report = json.loads(command("build", archive, "--output", folder, "--json", *options).stdout)
    for side, arrays in zip(("in", "out"), recorded(archive), strict=True):
        for position, array in enumerate(arrays):
            array.tofile(folder / f"{archive.stem}.{side}{position}")
    return report["library"]["path"]


def link(folder, *inputs, compiler="cc", source=DRIVER):
    program = folder / "program"
    execute(
        compiler, *STRICT_C, "-I", folder, source, *inputs, "-o", program, f"-Wl,-rpath,{folder}"
    )
    return program


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    return link(folder, build(folder, VISION), build(folder, TEXT))


def test_two_shared_libraries_in_one_program(shared):
    execute(shared, shared.parent)
    symbols = execute("nm", "--dynamic", "--defined-only", shared.parent / "libtext.so").stdout
    assert all(line.split()[-1].startswith("text_") for line in symbols.splitlines())
    execute("c++", "-fsyntax-only", "-Wall", "-Werror", "-x", "c++", shared.parent / "text.h")


def test_a_library_needs_nothing_newer_than_glibc_2_28(shared, tmp_path):
    assert_fits_glibc_2_28(shared.parent / "libtext.so")

    # These are all that call the maths library. Without SSE4, rounding does too.
    def maths(*pair):
        unary = (torch.sin, torch.cos, torch.floor, torch.ceil, torch.round, torch.trunc)
        return [[x % (x + 1), *(function(x) for function in unary)] for x in pair]

    model = save(tmp_path / "maths.pt2", maths, (torch.ones(8), torch.ones(8).double()))
    command("build", model, "--output", tmp_path)
    assert_fits_glibc_2_28(tmp_path / "libmaths.so")


def test_a_static_library_and_an_object_in_one_program(tmp_path):
    archive = build(tmp_path, VISION, "--emit", "static", "--cpu", "native")
    single = build(tmp_path, TEXT, "--emit", "object", "--cpu", "native", "--single-threaded")
    assert (Path(archive).name, Path(single).name) == ("libvision.a", "text.o")
    execute(link(tmp_path, single, archive, "-lstdc++", "-lm"), tmp_path)


@on_x86
def test_the_code_is_chosen_for_the_cpu_at_load(shared):
    for cpu, chosen in (("qemu64", "sse2"), ("SandyBridge", "sse2"), ("Haswell", "avx2")):
        assert execute("qemu-x86_64", "-cpu", cpu, shared, shared.parent).stdout == f"{chosen}\n"
    assert execute(shared, shared.parent, env={"FIRESTEEL_CPU": "sse2"}).stdout == "sse2\n"


@on_x86
def test_an_unsuitable_cpu_gets_an_error(tmp_path):
    program = link(tmp_path, build(tmp_path, VISION, "--cpu", "avx512,avx2"), "-DONLY_VISION")
    result = execute("qemu-x86_64", "-cpu", "qemu64", program, tmp_path, status=LOAD_FAILED)
    assert result.stdout.startswith("status 3: this library was built for avx512, avx2")


@on_x86
@pytest.mark.long  # test_int8.py builds for AArch64 too.
def test_aarch64_under_qemu(tmp_path):
    library = build(tmp_path, VISION, "--cpu", "aarch64")
    assert_fits_glibc_2_28(library)
    program = link(tmp_path, library, "-DONLY_VISION", compiler="aarch64-linux-gnu-gcc")
    result = execute("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program, tmp_path)
    assert result.stdout == "neon\n"


def test_weights_that_do_not_fit_are_refused(shared, tmp_path):
    weights = safetensors.numpy.load_file(shared.parent / "vision.safetensors")
    path = tmp_path / "vision.safetensors"

    def refused(pattern):
        assert re.match(
            f"status 2: .*{pattern}", execute(shared, tmp_path, status=LOAD_FAILED).stdout
        )

    refused("No such file")
    shutil.copy(shared.parent / "text.safetensors", path)
    refused("lacks the weight")
    safetensors.numpy.save_file(weights, path)
    refused("lacks firesteel_weights_version")
    safetensors.numpy.save_file(weights, path, {"firesteel_weights_version": "3"})
    refused("version 3 of the weights format")
    weights["head.bias"] = weights["head.bias"][:1]
    safetensors.numpy.save_file(weights, path, {"firesteel_weights_version": "1"})
    refused(r"'head.bias' is float32\[1\], not float32\[2\]")


def test_a_failed_build_leaves_the_files_that_were_there(tmp_path):
    (tmp_path / "vision.h").write_text("earlier")
    result = command("build", VISION, "--output", tmp_path, env={"PATH": ""}, status=1)
    assert "Install g++" in result.stderr
    (tmp_path / "vision.safetensors").mkdir()
    result = command("build", VISION, "--output", tmp_path, "--cpu", "native", status=1)
    assert "cannot write" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["vision.h", "vision.safetensors"]
    assert (tmp_path / "vision.h").read_text() == "earlier"


def test_the_example_classifies_with_resnet50_from_c(tmp_path):
    example = CHECKOUT / "examples" / "classify"
    script = runpy.run_path(str(example / "export_classifier.py"))
    network = torchvision.models.resnet50(zero_init_residual=True)
    for name, weight in network.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(weight, 0.3)
    script["export"](network, tmp_path / "classifier.pt2")
    command("build", tmp_path / "classifier.pt2", "--output", tmp_path)
    library = tmp_path / "libclassifier.so"
    program = link(tmp_path, library, source=example / "classify.c")

    image = torch.randint(256, (97, 260, 3), dtype=torch.uint8)
    (tmp_path / "image.ppm").write_bytes(b"P6 260 97 255\n" + image.numpy().tobytes())
    (tmp_path / "labels.txt").write_text("".join(f"{number}\n" for number in range(1000)))
    result = execute(program, "classifier.safetensors", "labels.txt", "image.ppm", cwd=tmp_path)
    with torch.no_grad():
        expected = (100 * script["Classifier"](network).eval()(image)).topk(5)
    shares, classes = zip(*(line.split("%") for line in result.stdout.splitlines()), strict=True)
    assert [int(word) for word in classes] == expected.indices.tolist()
    assert [float(word) for word in shares] == pytest.approx(expected.values.tolist(), abs=2e-4)

    assert library.stat().st_size < 2_000_000
    needed = {
        line.split()[0].rpartition("/")[2] for line in execute("ldd", program).stdout.splitlines()
    }
    allowed = r"(linux-vdso|ld-linux.*|lib(classifier|stdc\+\+|gcc_s|m|c|dl|pthread))\.so"
    assert [name for name in needed if not re.match(allowed, name)] == []
    for large in ("classifier.pt2", "classifier.safetensors"):
        (tmp_path / large).unlink()


def test_find_package(tmp_path):
    prefix, binary = tmp_path / "prefix", tmp_path / "binary"
    execute("cmake", "--install", BUILD, "--prefix", prefix)
    source = CHECKOUT / "examples" / "program"
    execute("cmake", "-S", source, "-B", binary, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", binary)

    model = save(tmp_path / "model.pt2", lambda x: x * 3, (torch.ones(2, 2),))
    assert execute(binary / "run_on_ones", model).stdout == "output 12\n"
    assert "No such file" in execute(binary / "run_on_ones", "absent", status=1).stderr
    (library,) = prefix.rglob("libfiresteel.so")
    assert "llvm" not in execute("nm", "--dynamic", "--defined-only", library).stdout.lower()
    execute(prefix / "bin" / "firesteel", "inspect", model)
    shutil.rmtree(prefix)
