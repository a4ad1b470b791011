"""One model with sizes from data, a loop, complex numbers and custom operators, at every door."""

import gc
import json
import os
import re
import signal
import subprocess
import threading
import time
import weakref

import numpy
import pytest
import safetensors.numpy
import torch
from built import STRICT_C, assert_fits_glibc_2_28
from exporting import BUILD, CHECKOUT, CONSUMERS, Function, assert_same, command, execute, save

import firesteel

INCLUDE = f"-I{CHECKOUT / 'include'}"
LIBRARY = torch.library.Library("pipeline", "DEF")
LIBRARY.define("scale(Tensor x, float factor, int[] offsets, *, str mode='') -> Tensor")
LIBRARY.define("negatives(Tensor x) -> Tensor")


def scale(x, factor, offsets, *, mode):
    assert mode == "plain"
    return x * factor + sum(offsets)


def negatives(x):
    return x[x < 0]


def fake_negatives(x):
    return x.new_empty(torch.library.get_ctx().new_dynamic_size())


LIBRARY.impl("scale", scale, "CPU")
LIBRARY.impl("negatives", negatives, "CPU")
torch.library.register_fake("pipeline::scale", lambda x, *_, **__: torch.empty_like(x), lib=LIBRARY)
torch.library.register_fake("pipeline::negatives", fake_negatives, lib=LIBRARY)
FUNCTIONS = {"pipeline::scale": scale, "pipeline.negatives": negatives}


def pipeline(module, x, step, count, z):
    scaled = torch.ops.pipeline.scale(x[x > 0], 2.5, [1, 2], mode="plain")
    (total,) = torch.while_loop(lambda t: t < 10, lambda t: (t + step,), (step * 0,))
    ramp = torch.arange(count.item(), dtype=torch.float32)
    return scaled, torch.ops.pipeline.negatives(x), total, ramp, z * module.turn


MODULE = Function(pipeline, turn=torch.nn.Buffer(torch.tensor([1j, 2])))


def arguments(x=(1, -2, 3, -4, 5), step=3, count=3):
    z = numpy.array([1 + 2j, 3 + 4j], "complex64")
    return numpy.array(x, "float32"), numpy.array(step, "float32"), numpy.array(count), z


def eager(args):
    with torch.compiler.set_stance("force_eager"):
        return MODULE(*map(torch.from_numpy, args))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    sizes = ({0: torch.export.Dim.DYNAMIC}, None, None, None)
    save(folder / "pipeline.pt2", MODULE, tuple(map(torch.from_numpy, arguments())), sizes=sizes)
    source = CONSUMERS / "operators.c"
    execute("cc", *STRICT_C, INCLUDE, "-shared", "-fPIC", source, "-o", folder / "operators.so")
    numpy.savez(folder / "inputs.npz", *arguments())
    return folder


@pytest.fixture(scope="module")
def program(folder):
    return firesteel.load(folder / "pipeline.pt2", operators=FUNCTIONS)


def on_inputs(verb, folder, *words, inputs="inputs.npz", **options):
    given = ("pipeline.pt2", "--operators", "operators.so", "--input", inputs)
    return command(verb, *given, *words, cwd=folder, **options)


def test_python_takes_operators_of_each_kind(folder, program):
    own = {"pipeline::scale": torch.ops.pipeline.scale}
    mixed = firesteel.load(folder / "pipeline.pt2", operators=[folder / "operators.so", own])
    for args in arguments(), arguments([-1, -2], count=0), arguments(range(-9, 900), 0.5, 100_000):
        for each in program, mixed.clone():
            assert_same(each(*args), eager(args))
    assert re.fullmatch(r"u\d", program.outputs[0].shape[0])


def test_complex_arrays_in_other_forms(program):
    *others, z = arguments()
    expected = z * [1j, 2]
    shifted = numpy.zeros(5, "float32")[1:].view("complex64")
    shifted[:] = z
    for form in shifted, z.repeat(2)[::2], z.astype(">c8"), torch.from_numpy(z.conj()).conj():
        assert program(*others, form)[-1].tolist() == expected.tolist()
    with pytest.warns(UserWarning, match="from complex128 to complex64"):
        assert (
            program(*others, z.astype("complex128").repeat(2)[::2])[-1].tolist()
            == expected.tolist()
        )
    with pytest.raises(ValueError, match="does not fit in complex64"):
        program(*others, z.astype("complex128") * 1e300j)
    with pytest.raises(ValueError, match="has dtype complex64, but the model takes"):
        program(z, *others[1:], z)


def test_what_goes_wrong_in_a_python_operator(folder):
    path, behaviour = folder / "pipeline.pt2", [None]
    with pytest.raises(NotImplementedError, match=r"pipeline::negatives at \w+.py:\d+"):
        firesteel.load(path, operators={"pipeline::scale": scale})
    with pytest.raises(ValueError, match="does not export the function firesteel_operators"):
        firesteel.load(path, operators=firesteel._core.__file__)
    changing = {**FUNCTIONS, "pipeline::scale": lambda x, *_, **__: behaviour[0](x)}
    program = firesteel.load(path, operators=changing)
    for behaviour[0], error, message in (
        (lambda _: {}["key"], KeyError, "key"),
        (
            lambda x: x[1:],
            RuntimeError,
            r"scale at .* float32\[2\], but export expected float32\[3",
        ),
        (lambda x: x > 0, RuntimeError, r"is bool\[3\]"),
        (lambda _: "text", RuntimeError, "no array of numbers"),
        (lambda x: (x, x), RuntimeError, "gave 2 outputs"),
        (lambda x: x.__imul__(2), RuntimeError, "changed an argument in place"),
        (lambda _: program(*arguments()), ValueError, "in the middle of a call"),
    ):
        with pytest.raises(error, match=message):
            program(*arguments())
    kept = []
    behaviour[0] = lambda x: kept.append(x) or x.astype("float64")[::-1]
    assert program(*arguments())[0].tolist() == [5, 3, 1]
    program(*arguments([7, 8, 9]))
    assert kept[0].tolist() == [1, 3, 5]


def test_an_operator_may_refer_to_its_program(folder):
    def make():
        program = firesteel.load(
            folder / "pipeline.pt2", operators={**FUNCTIONS, "a::b": lambda: program}
        )
        return weakref.ref(program)

    reference = make()
    gc.collect()
    assert reference() is None


def test_a_size_that_is_too_large_leaves_the_program_working(program):
    for count, error in (2**47, MemoryError), (2**62, RuntimeError), (-1, RuntimeError):
        with pytest.raises(error):
            program(*arguments(count=count))
        assert_same(program(*arguments()), eager(arguments()))


def test_ctrl_c_ends_a_loop_in_python(folder):
    def press_soon(*args, **kwargs):
        timer.start()
        return scale(*args, **kwargs)

    timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    operators = {**FUNCTIONS, "pipeline::scale": press_soon}
    program = firesteel.load(folder / "pipeline.pt2", operators=operators)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            program(*arguments(step=0))
    finally:
        signal.signal(signal.SIGINT, before)
    timer = threading.Timer(0, lambda: None)
    assert_same(program(*arguments()), eager(arguments()))


def test_another_thread_ends_a_loop_in_python(program):
    ended = threading.Event()

    def watch():
        while not ended.wait(0.01):
            program.interrupt()

    watchdog = threading.Thread(target=watch)
    watchdog.start()
    with pytest.raises(InterruptedError):
        program(*arguments(step=0))
    ended.set()
    watchdog.join()
    program.interrupt()
    assert_same(program(*arguments()), eager(arguments()))


def test_the_command_runs_it(folder):
    assert "output_4: complex64[2] = -2+1j 6+8j\n" in on_inputs("run", folder).stdout
    on_inputs("run", folder, "-o", "all.npz", "-o", "all.safetensors")
    for written in (
        numpy.load(folder / "all.npz"),
        safetensors.numpy.load_file(folder / "all.safetensors"),
    ):
        assert_same([written[f"output_{i}"] for i in range(5)], eager(arguments()))

    *others, z = arguments(count=2**47)
    numpy.savez(folder / "large.npz", *others, z.astype(">c16"))
    assert "cannot allocate" in on_inputs("run", folder, inputs="large.npz", status=1).stderr
    refusal = command("run", folder / "pipeline.pt2", status=1).stderr
    assert re.search("pipeline::negatives at .*, pipeline::scale at .* --operators", refusal)


def test_ctrl_c_ends_a_loop_in_the_command(folder):
    numpy.savez(folder / "endless.npz", *arguments(step=0))
    words = ["run", "pipeline.pt2", "--operators=operators.so", "-i", "endless.npz", "-o", "no.npz"]
    # A shell's background job would inherit that SIGINT is ignored.
    start = ["env", "--default-signal=INT", BUILD / "firesteel"]
    with subprocess.Popen([*start, *words], cwd=folder) as process:
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert not list(folder.glob("*no.npz*"))


def test_inspect_bench_and_explain(folder):
    printed = command("inspect", folder / "pipeline.pt2").stdout
    assert re.search(r"output_3: float32\[u\d\], sized by the data\n", printed)
    assert re.search(r"must define:\n  pipeline::negatives at \w+.py:\d+", printed)
    assert "output      output_1: float32[2]\n" in on_inputs("bench", folder, "--runs", 2).stdout

    page = folder / "page.html"
    printed = on_inputs("explain", folder, "--runs", 1, "--json", "--html", page).stdout
    kernels = json.loads(printed)["kernels"]
    # The loop's sum is one operation in each of four rounds.
    (body,) = (kernel for kernel in kernels if kernel["runs"] == 4 and "add" in kernel["name"])
    assert body["flops"] >= 4
    assert re.search(r"loop at .*: 4 rounds", page.read_text())
    assert re.search(r"\w+.py:\d+: u\d = 3", page.read_text())


def test_two_libraries_from_c(folder):
    build = ("build", "pipeline.pt2", "--output", ".", "--cpu", "native")
    assert "needs pipeline::negatives, pipeline::scale from" in command(*build, cwd=folder).stdout
    command(*build, "--name", "twin", "--emit", "static", cwd=folder)
    sources = (CONSUMERS / "use_pipeline.c", CONSUMERS / "operators.c")
    libraries = ("./libpipeline.so", "libtwin.a", "-lstdc++", "-lm", f"-Wl,-rpath,{folder}")
    execute("cc", *STRICT_C, "-I.", INCLUDE, *sources, *libraries, "-o", "from_c", cwd=folder)
    execute(folder / "from_c", cwd=folder)
    assert_fits_glibc_2_28(folder / "libpipeline.so")
    symbols = execute("nm", folder / "libtwin.a").stdout
    assert set(re.findall(r"firesteel_routine_(\w+)$", symbols, re.MULTILINE)) == {
        "count_true",
        "locate_true",
    }


def test_from_cpp(folder):
    linking = (BUILD / "libfiresteel.so", f"-Wl,-rpath,{BUILD}", "-pthread", "-o", "from_cpp")
    source = CONSUMERS / "run_pipeline.cpp"
    execute("clang++-19", "-std=c++17", "-Wall", "-Werror", INCLUDE, source, *linking, cwd=folder)
    lines = execute("./from_cpp", "pipeline.pt2", "operators.so", cwd=folder).stdout.splitlines()
    undefined, loaded, size, given, cloned, failed, interrupted, after = lines
    assert re.search("not defined: pipeline::negatives .* Program::define_operator", undefined)
    assert loaded == "5.5 10.5 | -2 | 12 | 0 1 | -2 1 6 8 | "
    assert (size, interrupted) == ("-1", "interrupted")
    assert "depends on the data, so it cannot be given" in given
    assert cloned.startswith("9.5 14.5 | -2 | 12 |")
    assert re.search(r"pipeline::scale at .* failed on float32\[1\]: too few", failed)
    assert after.startswith("9.5 14.5 | -2 | 10 |")


def test_gradients_through_a_mask_a_branch_and_complex_numbers(tmp_path):
    def loss(module, x, cond=torch.cond):
        kept = (x * module.gain)[x > 0]
        bent = cond(x.sum() > 0, torch.sin, torch.cos, (x * module.gain,))
        return kept.square().sum() + (bent * module.turn).abs().sum() + (x * module.turn).imag.sum()

    gain, turn = torch.randn(4), torch.randn(4, dtype=torch.complex64)
    module = Function(loss, gain=torch.nn.Parameter(gain), turn=torch.nn.Parameter(turn))
    path = save(tmp_path / "loss.pt2", module, (torch.randn(4),))
    program = firesteel.load(path)
    for x in torch.tensor([1.0, -1, 2, 3]), -torch.ones(4):
        value = module(x, lambda test, first, second, args: (first if test else second)(*args))
        gradients = torch.autograd.grad(value, [module.gain, module.turn])
        assert_same(
            program.value_and_grad(x), (value, dict(zip(("gain", "turn"), gradients, strict=True)))
        )

    numpy.save(tmp_path / "x.npy", x)
    given = (path, "--input", tmp_path / "x.npy")
    log = command("run", *given, env={**os.environ, "FIRESTEEL_LOG": "steps"}).stderr
    assert re.search(r"skipped  map_\w*sin", log) and re.search(r" us  map_\w*cos", log)


def test_a_branch_still_compiles_for_a_gpu(folder, tmp_path):
    def model(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    for_gpu = ("--output", tmp_path, "--device", "cuda", "--emit", "ptx")
    command("build", save(tmp_path / "branch.pt2", model, (torch.ones(4),)), *for_gpu)
    assert ".entry branch_" in (tmp_path / "branch_0.ptx").read_text()
    assert "on a GPU" in command("build", folder / "pipeline.pt2", *for_gpu, status=1).stderr
