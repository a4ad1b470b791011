"""Programs that use an installed copy of the C++ library, held against PyTorch."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from exporting import BUILD, CHECKOUT, CONSUMERS, Function, execute, save
from safetensors.torch import load_file, save_file
from torch import nn

from benchmarks import cpp

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    execute("cmake", "--install", BUILD, "--prefix", folder)
    yield folder
    shutil.rmtree(folder)


def build_example(name, prefix, folder):
    source = CHECKOUT / "examples" / name
    execute("cmake", "-S", source, "-B", folder, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", folder)


def build_and_run(code, prefix, folder, compiler="clang++-19"):
    (folder / "main.cpp").write_text(code)
    (library,) = prefix.rglob("libfiresteel.so")
    flags = [
        "-std=c++17",
        "-Wall",
        "-Werror",
        "-Wno-unused",
        "-Wno-parentheses",
        f"-I{prefix}/include",
    ]
    execute(compiler, *flags, "main.cpp", library, f"-Wl,-rpath,{library.parent}", cwd=folder)
    return execute(folder / "a.out", cwd=folder).stdout


def test_the_fused_kernel_example(prefix, tmp_path, monkeypatch):
    build_example("fused_kernel", prefix, tmp_path)
    monkeypatch.setenv("FIRESTEEL_LOG", "steps")
    result = execute(tmp_path / "fused_kernel")
    x = torch.linspace(-1, 1, 8).view(2, 4)
    assert result.stdout == f"{torch.rms_norm(x, [4], eps=1e-6) * nn.functional.silu(x + 1)!s}\n"
    # One for linspace, one for x + 1, and one for the whole function.
    assert result.stderr.count(" us  ") == 3


def test_the_gpt_example_learns_a_text(prefix, tmp_path):
    build_example("gpt", prefix, tmp_path)
    sentence = "the quick brown fox jumps over the lazy dog. "
    (tmp_path / "text").write_text(sentence * 20)
    command = [tmp_path / "train_gpt", "text", "--layers", 1, "--width", 32, "--context", 16]
    options = ["--steps", 400, "--length", 90, "--save", "weights"]
    output = execute(*command, *options, cwd=tmp_path).stdout
    losses = [float(loss) for loss in re.findall(r"loss (.*)", output)]
    assert losses[0] > 3 and losses[-1] < 0.2
    assert "quick brown fox" in output.partition("sample 1")[2]
    assert load_file(tmp_path / "weights")["tokens.weight"].shape == (len(set(sentence)), 32)
    assert "cannot read" in execute(command[0], tmp_path / "absent", status=1).stderr


def test_the_gpt_follows_pytorch():
    twins = cpp.Twins(cpp.Sizes(width=32, heads=2, layers=1, batch=4, length=16))
    row = twins.compare()
    twins.close()
    assert row["last_loss"] < row["first_loss"] - 0.2
    assert max(row["loss_error"], row["weight_error"]) < 1e-5


def listed_expressions():
    lines = (HERE / "cpp_expressions.txt").read_text().splitlines()
    header = (CHECKOUT / "include" / "firesteel" / "tensor_api.h").read_text()
    unary, binary = header.split("#define FIRESTEEL_UNARY")[1].split("#define")
    for name in re.findall(r"X\((\w+)\)", unary):
        x = {"bitwise_not": "i", "acosh": "(x + 1)"}.get(name, "(x * 0.9)")
        ours = f"{name}({x}) + {x}.clone().{name}_()"
        # PyTorch has silu_ only as an option of the function.
        lines.append(f"{ours} => 2 * silu({x})" if name == "silu" else ours)
    for name in re.findall(r'X\((\w+), "', binary):
        x, y = ("i", "i.flip({0})") if "bitwise" in name else ("x", "y")
        in_place = f"{x}.clone().{name}_({y})"
        # PyTorch has no in-place form of these two.
        theirs = f"{name}({x}, {y})" if name in ("maximum", "minimum") else in_place
        lines.append(f"{name}({x}, {y}) + {in_place} => {name}({x}, {y}) + {theirs}")
    return [(line.split(" => ")[0], line.split(" => ")[-1]) for line in lines if line[0] != "#"]


def in_pytorch(expression, tensors):
    for ours, theirs in (
        ("{", "["),
        ("}", "]"),
        ("true", "True"),
        ("false", "False"),
        ("DType::Float", "float"),
        (".first", "[0]"),
        (".second", "[1]"),
    ):
        expression = expression.replace(ours, theirs)
    expression = re.sub(r"(\w+)\.slice\(", r"ops.aten.slice(\1, ", expression)
    return eval(expression, vars(torch) | vars(nn.functional) | tensors)


OPERATORS_PROGRAM = """
#include <firesteel/firesteel.h>
#include <cstdio>
using namespace firesteel;
using Named = std::map<std::string, Tensor>;
using T = const Tensor&;
const std::vector<Tensor (*)(T, T, T, T, T)> kExpressions = {%s};

Named compute(const Named& in) {
  Named out;
  for (const auto f : kExpressions) {
    const std::string name = std::to_string(out.size());
    out[name] = f(in.at("x"), in.at("y"), in.at("w"), in.at("i"), in.at("image"));
  }
  return out;
}

int main() {
  CompileOptions options;
  options.dynamic = options.fullgraph = true;
  const auto compiled = compile(compute, options);
  for (const std::string n : {"5", "7", "9"}) {
    const Named in = load_safetensors("in" + n);
    save_safetensors("out" + n, n == "5" ? compute(in) : compiled(in));
  }
  for (const std::string& reason : compiled.statistics().recompiles) std::puts(reason.c_str());
}
"""


def test_every_named_operator_means_what_it_does_in_pytorch(prefix, tmp_path):
    """One operator at a time for n = 5, and then as one symbolic graph for 7 and 9."""
    expressions = listed_expressions()
    inputs = {}
    for n in (5, 7, 9):
        shapes = {"x": (n, 4), "y": (n, 4), "w": (3, 4), "image": (2, 4, n + 2, 6)}
        inputs[n] = {name: torch.rand(shape) + 0.05 for name, shape in shapes.items()}
        inputs[n]["i"] = torch.randint(3, (n,))
        save_file(inputs[n], tmp_path / f"in{n}")
    lambdas = (f"[](T x, T y, T w, T i, T image) {{ return {e}; }}" for e, _ in expressions)
    assert build_and_run(OPERATORS_PROGRAM % ",\n".join(lambdas), prefix, tmp_path) == ""
    for n, tensors in inputs.items():
        results = load_file(tmp_path / f"out{n}")
        for position, (ours, theirs) in enumerate(expressions):
            expected = in_pytorch(theirs, tensors)
            torch.testing.assert_close(
                results[str(position)], expected, msg=lambda m, e=ours, n=n: f"{e}, n = {n}: {m}"
            )


def test_a_loaded_program_trains_and_tensors_print_as_in_pytorch(prefix, tmp_path):
    def loss(module, x):
        return module.layers(x).square().mean()

    def make_model():
        torch.manual_seed(0)
        return Function(loss, layers=nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)))

    x = torch.randn(5, 3)
    save(tmp_path / "model.pt2", make_model(), (x,))
    shown = {
        "a": torch.randn(2, 3, 25),
        "b": torch.randn(40, 40),
        "c": torch.tensor([float("nan"), -float("inf"), 0, 12]),
        "d": torch.arange(-30, 30).view(2, 1, 30),
        "e": torch.rand(7, 8, 30) * 1e-6,
    }
    save_file({"x": x}, tmp_path / "input")
    save_file(shown, tmp_path / "shown")
    printed = build_and_run((CONSUMERS / "train_program.cpp").read_text(), prefix, tmp_path)
    assert printed == "".join(f"{tensor!s}\n" for tensor in shown.values())

    optimizers = {
        "damped": lambda p: torch.optim.SGD(p, 0.1, 0.9, 0.2, 0.05),
        "nesterov": lambda p: torch.optim.SGD(p, 0.1, 0.8, nesterov=True),
        "adamw": lambda p: torch.optim.AdamW(p, 0.01, (0.8, 0.9), 1e-3, 0.3),
    }
    for name, make_optimizer in optimizers.items():
        model = make_model()
        optimizer = make_optimizer(model.parameters())
        for _ in range(5):
            optimizer.zero_grad()
            model(x).backward()
            optimizer.step()
        torch.testing.assert_close(load_file(tmp_path / name), dict(model.state_dict()))

    model = make_model()
    (slope,) = torch.autograd.grad(model(x.requires_grad_()), x, create_graph=True)
    slope.square().sum().backward()
    expected = {name: weight.grad for name, weight in model.named_parameters()}
    torch.testing.assert_close(load_file(tmp_path / "penalty"), expected)


def test_the_first_headers_add_no_name_that_a_program_may_have(prefix, tmp_path):
    code = """
    #include <firesteel/program.h>
    using namespace firesteel;
    struct Scalar {}; struct Sizes {}; struct SymInt {}; struct Here {}; struct SGD {};
    namespace detail {} namespace cpp {}
    int operator+(const Tensor&, const Tensor&) { return 1; }
    int zeros = 0, compile = 0, grad = 0, tensor = 0;
    int main() {
      Scalar a; Sizes b; SymInt c; Here d; SGD e;
      using namespace detail; using namespace cpp;
      static_assert(sizeof(Tensor) == 56, "built programs rely on the layout");
      return Tensor() + Tensor() - 1 + zeros + compile + grad + tensor;
    }
    """
    build_and_run(code, prefix, tmp_path)


def test_the_samples_of_the_manual(prefix, tmp_path):
    """Each block is a scope of one main(). A "Prints" comment is a line of its output."""
    page = (CHECKOUT / "docs" / "cpp.md").read_text()
    blocks = re.findall(r"```cpp\n(.*?)```", page, re.DOTALL)
    outside = r"^(?:#include.*|using namespace.*)\n"
    head = "".join(line for block in blocks for line in re.findall(outside, block, re.MULTILINE))
    body = "".join("{\n" + re.sub(outside, "", b, flags=re.MULTILINE) + "}\n" for b in blocks)
    model = Function(
        lambda module, x, y: (module.line(x) - y).square().mean(), line=nn.Linear(3, 1)
    )
    save(tmp_path / "loss.pt2", model, (torch.ones(8, 3), torch.ones(8, 1)))
    printed = build_and_run(f"{head}int main() {{\n{body}}}\n", prefix, tmp_path, "g++")
    expected = re.findall(r"// Prints (.*)", body)
    assert len(expected) > 10
    assert re.sub(r"main.cpp:\d+", "main.cpp:N", printed).splitlines() == [
        re.sub(r"main.cpp:\d+", "main.cpp:N", line) for line in expected
    ]
