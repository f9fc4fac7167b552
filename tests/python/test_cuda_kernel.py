"""The CUDA kernel without a GPU: its source in the emulation, and through the real NVRTC."""

import ctypes
import mmap
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import cuda_properties as properties
import oracle
from cuda_stand_in import COMPILER, ROOT, StandIn
from oracle import Sample, view_of
from tensorprobe import _core
from tensorprobe.pytorch._device_kernel import nvrtc_libraries

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
needs_cuda_build = pytest.mark.skipif(not torch.version.cuda, reason="PyTorch brought no NVRTC")


@pytest.fixture
def driver():
    yield (driver := StandIn())
    driver.check_manners()


@pytest.fixture
def summarize(driver):
    kernel = driver.kernel()
    return lambda sample, shard=None: kernel.start(sample.view, 0, 0, shard=shard).wait()


def sample_of(values):
    return Sample(values.dtype.name, values.view(f"V{values.itemsize}"))


@pytest.mark.parametrize("dtype", properties.DTYPES)
def test_agrees_with_float64_oracle(dtype, summarize):
    properties.check_random_tensors(summarize, dtype, 25 if dtype in oracle.FLOATS else 4)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float8_e8m0fnu", "int64"])
def test_shards_add_up_to_the_whole(dtype, summarize):
    properties.check_shards(summarize, dtype, 6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", *oracle.FLOAT8])
def test_every_bit_pattern(dtype, summarize):
    properties.check_every_pattern(summarize, dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_one_unusual_value(dtype, summarize):
    properties.check_one_unusual_value(summarize, dtype)


def test_no_bit_depends_on_the_schedule(driver, summarize):
    driver["multiprocessors"] = 3
    sample = sample_of(np.random.default_rng(0).standard_normal(150_000))
    results = set()
    for driver["schedule"] in range(4):
        results.add(properties.bits(summarize(sample)))
    assert len(results) == 1


def test_the_grid_of_a_large_gpu(driver, summarize):
    driver["multiprocessors"] = 52
    sample = sample_of(np.random.default_rng(0).standard_normal(2**21, np.float32))
    found, expected = summarize(sample), _core.summarize(sample.view, checksum=True)
    assert (found.max, found.min, found.xor_sum) == (expected.max, expected.min, expected.xor_sum)
    assert found.norm == pytest.approx(expected.norm, rel=1e-7)
    assert found.sketch == pytest.approx(expected.sketch, abs=1e-7 * expected.norm)


@pytest.mark.parametrize("width", [2**32 + 20_480, 2**31 + 10_240])
def test_indices_beyond_32_bits(width, driver, summarize):
    """Of a tensor that is zeros but for its end, only the end is read, and so given memory."""
    driver["multiprocessors"], driver["last_blocks"] = 2**17 + 1, 1024
    summarize(sample_of(np.ones(1, np.int8)))  # The check at first use needs all of its blocks.
    driver["last_blocks"] = 2
    memory = np.frombuffer(mmap.mmap(-1, 2**32 + 2**16, mmap.MAP_PRIVATE | 0x4000), np.int8)
    rows = (2**32 + 20_480) // width
    values = memory[: rows * (width + 8)].reshape(rows, -1)[:, :width]
    values[-1, -9000:] = end = np.random.default_rng(0).integers(-128, 128, 9000)
    found = summarize(sample_of(values))
    assert found.sketch == list(oracle.sketch(end, np.arange(values.size - 9000, values.size)))
    assert (found.count, found.max, found.min) == (values.size, 127, -128)


def test_the_check_misses_no_block_of_the_grid(driver, capfd):
    driver["multiprocessors"], driver["last_blocks"] = 4, 7
    assert driver.kernel().start(view_of(torch.ones(1)), 0, 0) is None
    assert "of a shard that spans all blocks is not" in capfd.readouterr().err


def test_shard_far_into_a_huge_tensor(summarize):
    values = np.random.default_rng(0).standard_normal((3, 5000))
    indices = (2**45 + np.arange(3))[:, None] * 8191 + 17 + np.arange(5000)
    found = summarize(sample_of(values), ([2**46, 8191], [2**45, 17]))
    np.testing.assert_allclose(found.sketch, oracle.sketch(values, indices), atol=1e-11)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_reads_nothing_beside_the_tensor(dtype, summarize):
    page, rng = mmap.PAGESIZE, np.random.default_rng(0)
    memory = np.frombuffer(mmap.mmap(-1, 6 * page), np.uint8)
    for start in (0, 5 * page):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    room = memory[page:-page].view(dtype)
    room[:] = rng.integers(100, size=room.size)
    for count in (1, 7, 8, 24, 1023, 1024, 1032, room.size):
        for values in (room[:count], room[-count:], room[:count][::-1]):
            for shard in (None, ([10**5], [4091]), ([10**5], [1000])):
                assert summarize(sample_of(values), shard).max == values.max()


def test_what_it_leaves_to_others(driver):
    kernel, one = driver.kernel(), torch.ones(1)
    many_axes = torch.zeros([2] * 18).permute(*reversed(range(18)))
    for tensor in (torch.ones(0), one.to(torch.complex64), one.expand(2**39), many_axes):
        assert kernel.start(view_of(tensor), 0, 0) is None
    for shard in (([2, 2**30], [0, 0]), ([2, 1], [1, 0]), ([2], [0]), ([2**40] * 2, [0, 0])):
        assert kernel.start(view_of(torch.ones(2, 1)), 0, 0, shard=shard) is None
    assert kernel.start((one.data_ptr() + 1, "float16", [1], [1]), 0, 0) is None
    assert driver["cuLaunchKernel"] == 0
    tensor = torch.randn([2] * 17).permute(*reversed(range(17)))
    found = kernel.start(view_of(tensor), 0, 0).wait()
    assert found.sketch == pytest.approx(_core.summarize(view_of(tensor)).sketch, abs=1e-3)


# Each format that differs in kind, and each generation of GPU, once.
@needs_cuda_build
@pytest.mark.parametrize(
    "dtype, capability",
    [("float16", 75), ("float64", 80), ("int64", 89), ("float32", 100), ("float8_e4m3fn", 120)],
)
def test_nvrtc_compiles_it(dtype, capability):
    image = _core.compile_cuda_kernel(nvrtc_libraries(), dtype, capability)
    assert image.startswith(b"\x7fELF") or b".entry" in image
    assert b"tensorprobe_summarize_" in image


@needs_cuda_build
def test_nvrtcs_code_for_an_h100_is_loaded_and_launched(driver):
    kernel = _core.CudaKernel(driver.path, nvrtc_libraries())
    tensor = torch.arange(5, dtype=torch.bfloat16)
    assert kernel.start(view_of(tensor), 0, 0).wait().mean == 2
    assert driver["nvrtcCompileProgram"] == 0


@needs_cuda_build
def test_a_gpu_newer_than_nvrtc_gets_ptx_with_vector_loads_and_no_float_atomics():
    text = _core.compile_cuda_kernel(nvrtc_libraries(), "bfloat16", 990).decode()
    assert re.search(r"ld\.global\.nc\S*\.v4\.u32", text) and ".local" not in text
    assert re.findall(r"\b(?:atom|red)\.\S+", text) == ["atom.global.inc.u32"]


def test_the_declarations_are_those_of_nvidias_header():
    sites = Path(torch.__file__).parents[1]
    header = next(sites.glob("nvidia/*/include/cuda.h"), None)
    if header is None:
        pytest.skip("PyTorch brought no cuda.h")
    declared = (ROOT / "src/tensorprobe/kernels/cuda/driver.h").read_text()
    functions = re.findall(r'(\w+)\{\s*library_,\s*"(\w+)"\}', declared)
    assert len(functions) == declared.count("library_,")
    lines = [f'SAME({own}, {name.removesuffix("_v2")}, "{name}");' for own, name in functions]
    source = '#include "tests/cuda/declarations.h"\n' + "\n".join(lines)
    command = [*COMPILER, "-I.", f"-I{header.parent}", "-fsyntax-only", "-xc++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
