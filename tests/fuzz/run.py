"""Makes sound inputs for each parser, and lets libFuzzer change them."""

import argparse
import collections
import io
import os
import pickle
import subprocess
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F

sys.path.append(str(Path(__file__).parents[1] / "python"))

import ascend_dumps
import graph_dumps
from oracle import view_of
from recordings import capturing
from tensorprobe import _core
from tensorprobe._debugger import Start

FOUND = Path(__file__).with_name("found")


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def torch_files():
    x = torch.arange(12.0).view(3, 4)
    state = collections.OrderedDict(a=torch.nn.Parameter(x), b=[x.T, (1, "s", x[1:])])
    values = [x, x.to(torch.float8_e5m2), x[:1].expand(5, 4), state]
    return [saved(lambda file, value=value: torch.save(value, file)) for value in values]


def ckpt_files():
    """A tensor in two slices, a scalar and a string; then the same with a checksum."""

    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def entry(name, shape, dtype, content):
        tensor = field(1, bytes(shape)) + field(2, dtype) + field(3, content)
        return field(1, field(1, name) + field(2, tensor))

    file = b"".join(entry(b"a.gamma", [2, 3, 2], b"BFloat16", bytes(size)) for size in (14, 10))
    file += entry(b"epoch", [], b"Int32", bytes(4)) + entry(b"note", [0], b"str", bytes(4))
    summed = safetensors.torch.save({"a": torch.tensor(2)}, {"format": "ms", "crc_num": "1"})
    return [file, file + b"crc_num" + zlib.crc32(file).to_bytes(10, "big"), summed]


def tensor_files():
    x = np.arange(24, dtype="f4").reshape(2, 3, 4)
    arrays = [x, x.T, x.astype(">i8"), x.astype("c8")[0, 0, 0]]
    images = ascend_dumps.nc1hwc0(x[None].astype("f2"), 2)
    tiled = [images, ascend_dumps.fractal_nz(x, 2), ascend_dumps.fractal_z(x[None], 2)]
    return [
        *torch_files(),
        *ckpt_files(),
        *(saved(lambda file, array=array: np.save(file, array)) for array in arrays),
        safetensors.torch.save({"a": torch.ones(2, 3), "b": torch.ones(2).bfloat16()}),
        ascend_dumps.dump_file([ascend_dumps.plain(x)], tiled),
    ]


def checkpoint_files():
    state = {"model": {"module.a": torch.ones(2, 3).T}, "optimizer": [torch.ones(2)]}
    origins = {"DCP_SHARDING_INFO": '{"a": {"saved_offsets": [0, 0]}}'}
    return [
        *ckpt_files(),
        saved(lambda file: torch.save(state, file, _use_new_zipfile_serialization=False)),
        saved(lambda file: torch.save(torch.nn.Sequential(torch.nn.BatchNorm1d(2)), file)),
        safetensors.torch.save({"a": torch.ones(2, 3)}, origins),
        b'{"weight_map": {"w": "a", "v": "b"}}',
    ]


def metadata(folder):
    """It describes the one chunk that parsers.cpp writes."""
    tensor = torch.ones(2, 3, 4, dtype=torch.uint8)
    dcp.save({"decoder.layers.mlp.experts.experts.w": tensor}, checkpoint_id=folder)
    _core.write_pt(Path(folder, "chunk"), view_of(tensor))
    described = pickle.loads(Path(folder, ".metadata").read_bytes())
    for place in described.storage_data.values():
        place.length = Path(folder, "chunk").stat().st_size
    return [pickle.dumps(described)]


def megatron_pickles():
    x = torch.ones(64)
    names = {"linear_fc1.weight0": x[:8].view(4, 2), "linear_fc2.weight0": x[:4].view(2, 2)}
    model = {f"decoder.layers.0.mlp.experts.{name}": tensor for name, tensor in names.items()}
    sizes = {"tensor_model_parallel_size": 2, "num_experts": 2, "swiglu": True}
    files = [
        {"args": argparse.Namespace(**sizes, **{f"{kind}_model_parallel_size": 2}), key: model}
        for kind, key in (("pipeline", "model0"), ("expert", "model"))
    ]
    return [pickle_of(saved(lambda file, value=value: torch.save(value, file))) for value in files]


def pickle_of(file):
    return zipfile.ZipFile(io.BytesIO(file)).read("archive/data.pkl")


def recordings(folder, name):
    """A target's file and a golden run's, with a zero between them."""
    texts = []
    for scale in (1.0, 1.5, float("nan")):
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 2)
        path = Path(tempfile.mkdtemp(dir=folder)) / "dump"
        with capturing(path) as capture:
            capture.start(Start(model, 0))
            F.layer_norm(model(torch.ones(2, 3)) * scale, (2,)).sum().backward()
            torch.optim.AdamW(model.parameters()).step()
            capture.stop()
            texts.append((path / "step0/rank0" / name).read_bytes())
    if name == "dump.json":
        texts += [text.replace(b'"tensorprobe"', b'"other"') for text in texts]
    return [text + b"\0" + texts[index // 3 * 3] for index, text in enumerate(texts)]


SEEDS = {
    "tensor": lambda _: tensor_files(),
    "pickle": lambda _: [pickle_of(file) for file in torch_files()],
    "checkpoint": lambda _: checkpoint_files(),
    "metadata": metadata,
    "megatron": lambda _: megatron_pickles(),
    "names": lambda _: [b"a.*.0: transpose(x.*)\nc: ''\n"],
    "setup": lambda _: [
        zipfile.ZipFile(FOUND.parents[1] / "samples/snapshot_v1/golden.zip").read("rank0.json"),
        b'#!/bin/sh\nA="--b ${C:-1}"\nfor i in 1; do torchrun x $A --d $((2*i)); done\n',
        b"(Task pid=1) {'actor_rollout_ref': {'a': [1, None], 'b': 'c'}}\n",
    ],
    "dump": lambda folder: recordings(folder, "dump.json"),
    "journal": lambda folder: recordings(folder, "journal.txt"),
    "kernels": lambda _: [f"{graph_dumps.IR}\0{graph_dumps.table(graph_dumps.kernels())}".encode()],
    "csv": lambda _: [b'NPU Name,b\r\n"a ""x"",\n",1\n'],
    "sheet": lambda _: [
        b'<w><row><c r="B1" t="s"><v>0</v></c><c t="inlineStr"><is><t>a</t></is></c></row></w>'
    ],
    "typed": lambda _: [
        b"a.b: c\n'd': &e f\ng: *e\n",
        b"- {ms_api: a, pt_api: b, ms_args: [0, 1], pt_args: [1, 0]}\n",
        b"Top:\n  a: b\n",
        b'{"a": [1, NaN,], /* b */ "c": "\\u00e9"} // d',
    ],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer", type=Path)
    parser.add_argument("--only", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seconds", type=int, default=60, help="for each parser")
    options = parser.parse_args()
    failed = []
    for name in options.only:
        corpus = options.fuzzer.with_name("corpus") / name
        corpus.mkdir(parents=True, exist_ok=True)
        (FOUND / name).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            for index, seed in enumerate(SEEDS[name](scratch)):
                (corpus / f"seed{index}").write_bytes(seed)
            flags = [f"-max_total_time={options.seconds}", "-timeout=20", "-verbosity=0"]
            flags += [f"-artifact_prefix={FOUND / name}/", "-print_final_stats=1", "-print_funcs=0"]
            variables = os.environ | {"FUZZ_PARSER": name, "FUZZ_FOLDER": scratch}
            print(f"== {name}", flush=True)
            if subprocess.run([options.fuzzer, corpus, *flags], env=variables).returncode:
                failed.append(name)
    print(f"found something in: {', '.join(failed)}" if failed else "found nothing")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
