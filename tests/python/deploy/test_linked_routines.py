"""A built library holds the routines that its model calls, and no others."""

import platform
import re

import pytest
import torch
from built import STRICT_C, assert_fits_glibc_2_28
from exporting import BUILD, CONSUMERS, VISION, assert_same, command, execute, save

X = torch.randn(4, 4, generator=torch.Generator().manual_seed(0))
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


def model(x):
    spectrum = torch.fft.rfft(x.flatten()).abs()
    values = torch.linalg.eigvalsh(x @ x.T), torch.linalg.svdvals(x), torch.linalg.inv(x)[0]
    return torch.cat([spectrum, *values, torch.igamma(x[0].abs(), x[1].abs()), x[x > 0]])


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return save(tmp_path_factory.mktemp("routines") / "net.pt2", model, (X,))


def check_library(folder, compiler, *emulator):
    assert_fits_glibc_2_28(folder / "libnet.so")
    linking = ("./libnet.so", f"-Wl,-rpath,{folder}")
    execute(compiler, *STRICT_C, "-I.", CONSUMERS / "print_output.c", *linking, cwd=folder)
    numbers = " ".join(map(str, X.flatten().tolist()))
    printed = execute(*emulator, "./a.out", cwd=folder, input=numbers).stdout
    assert_same(torch.tensor([float(line) for line in printed.split()]), model(X), 1e-4)


def routines_in(path):
    return set(
        re.findall(r" [Tt] firesteel_routine_(\w+)$", execute("nm", path).stdout, re.MULTILINE)
    )


@on_x86
def test_they_run_on_the_oldest_cpu(archive, tmp_path):
    command("build", archive, "--output", tmp_path, "--cpu", "sse2")
    check_library(tmp_path, "cc", "qemu-x86_64", "-cpu", "qemu64")


def test_the_others_are_left_out(archive, tmp_path):
    for each in archive, VISION:
        command("build", each, "--output", tmp_path, "--emit", "object", "--cpu", "native")
    linked = routines_in(tmp_path / "net.o")
    assert {"svd", "symmetric_eigen", "incomplete_gamma"} < linked
    assert not {"general_eigen", "cholesky", "sort_rows", "suppress_overlaps"} & linked
    assert routines_in(tmp_path / "vision.o") == set()


def test_all_of_them_link_into_a_library_for_glibc_2_28(tmp_path):
    """Whatever a model calls, a library gets no more than this."""
    routines = BUILD / "shipped" / "routines.a"
    wanted = " ".join(f"--undefined=firesteel_routine_{name}" for name in routines_in(routines))
    (tmp_path / "ld").write_text(f'#!/bin/sh\nexec ld {wanted} "$@"\n')
    (tmp_path / "cc").write_text(
        f'#!/bin/sh\n[ "$1" = -print-prog-name=ld ] && echo {tmp_path}/ld || exec cc "$@"\n'
    )
    for script in "ld", "cc":
        (tmp_path / script).chmod(0o755)
    command("build", VISION, "--output", tmp_path, "--cpu", "native", "--linker", tmp_path / "cc")
    assert "hypot" in execute("nm", "--dynamic", tmp_path / "libvision.so").stdout
    assert_fits_glibc_2_28(tmp_path / "libvision.so")


@on_x86
def test_a_cross_build_says_that_it_needs_eigen(archive, tmp_path):
    without_eigen = tmp_path / "gcc"
    without_eigen.write_text('#!/bin/bash\nexec aarch64-linux-gnu-gcc "${@//eigen3/absent}"\n')
    without_eigen.chmod(0o755)
    options = ("--output", tmp_path, "--cpu", "aarch64", "--linker", without_eigen)
    assert "Install libeigen3-dev" in command("build", archive, *options, status=1).stderr


@on_x86
@pytest.mark.long  # The cross compiler takes over a minute.
def test_a_cross_build_compiles_them(archive, tmp_path):
    command("build", archive, "--output", tmp_path, "--cpu", "aarch64")
    check_library(tmp_path, "aarch64-linux-gnu-gcc", "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
