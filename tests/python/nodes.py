"""Runs a command on several nodes of this machine, each of which is a folder. They use loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from recordings import Answer
from warm import DYNAMO, warm_python

LOOPBACK = "127.0.0.1"
# Workers that replay calls are forks too. Freeing all of PyTorch at the end would only take time.
WORKER = """
import os, sys
from tensorprobe.__main__ import main
sys.executable = sys.argv.pop(1)
os._exit(main())
"""


def deal(folder, ranks_of_nodes, **dumps):
    """Makes a folder for each node, with only its own ranks of each dump, under the dump's key."""
    nodes = [Path(folder) / f"node{number}" for number in range(len(ranks_of_nodes))]
    for node, ranks in zip(nodes, ranks_of_nodes, strict=True):
        node.mkdir(parents=True, exist_ok=True)
        for name, dump in dumps.items():
            for rank in ranks:
                for source in Path(dump).glob(f"step*/rank{rank}"):
                    shutil.copytree(source, node / name / source.relative_to(dump))
    return nodes


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


class Job:
    """Processes that are running. `output` is the folder of worker 0's results."""

    def __init__(self, output):
        self.output = output
        self.processes = []
        self._streams = []

    def start(self, command, folder, variables):
        out, err = (tempfile.TemporaryFile("w+") for _ in range(2))  # noqa: SIM115
        self._streams.append((out, err))
        words = list(map(str, command))
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        self.processes.append(
            subprocess.Popen(words, cwd=folder, env=environment, stdout=out, stderr=err)
        )

    def finish(self, timeout=240):
        """An Answer for each process. The first has the crew's."""
        try:
            statuses = [process.wait(timeout) for process in self.processes]
        finally:
            for process in self.processes:
                process.terminate()
        answers = []
        for status, (out, err) in zip(statuses, self._streams, strict=True):
            with out, err:
                out.seek(0)
                err.seek(0)
                answers.append(Answer(status, out.read(), err.read(), self.output))
        return answers


def start_torchrun(nodes, *arguments, workers=1, **variables):
    """A real torchrun in each folder. It and each of its workers takes seconds to start."""
    job = Job(Path(nodes[0]) / "output")
    place = [f"--nnodes={len(nodes)}", f"--master-addr={LOOPBACK}", f"--master-port={free_port()}"]
    for number, node in enumerate(nodes):
        own = [f"--node-rank={number}", f"--nproc-per-node={workers}", "-m", "tensorprobe"]
        torchrun = [sys.executable, "-m", "torch.distributed.run"]
        job.start([*torchrun, *place, *own, *arguments], node, variables)
    return job


def start_crew(nodes, *arguments, workers=1, program=WORKER, **variables):
    """The same workers with the same store, but forks of a warm Python, and with no torchrun."""
    job = Job(Path(nodes[0]) / "output")
    python = warm_python(DYNAMO)
    variables |= {"TENSORPROBE_CLUSTER": 1, "MASTER_ADDR": LOOPBACK, "MASTER_PORT": free_port()}
    variables = {"WORLD_SIZE": len(nodes) * workers, "LOCAL_WORLD_SIZE": workers} | variables
    for number in range(len(nodes) * workers):
        own = {"RANK": number, "LOCAL_RANK": number % workers}
        command = [python, "-c", program, python, *arguments]
        job.start(command, nodes[number // workers], variables | own)
    return job


def run_crew(nodes, *arguments, **settings):
    """Worker 0's answer. The others must end with its status, and print none."""
    first, *others = start_crew(nodes, *arguments, **settings).finish()
    for other in others:
        assert (other.status, other.out) == (first.status, ""), first.err + other.err
    return first


def assert_same_answer(shared, alone):
    """`alone` is that of one process, in a folder with all ranks and with the same arguments."""

    def untimed(text):
        return re.sub(r"_\d{14,}(_\d+)?", "", text)

    assert (shared.status, untimed(shared.out)) == (alone.status, untimed(alone.out)), shared.err
    assert shared.summary == alone.summary
