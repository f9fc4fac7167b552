"""The online pre-check, between a real job and a real checker."""

import contextlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from checks import Check, table
from recordings import COMMAND, run
from warm import warm_command, warm_python

# Usage: job.py STEPS [faulty]. It waits for a line after each step.
JOB = f"""
import sys, torch
from tensorprobe.pytorch import PrecisionDebugger
if sys.argv[2:]:
    sys.path.append({str(Path(__file__).parent)!r})
    import bad_kernels
debugger = PrecisionDebugger("job.json")
torch.manual_seed(0)
x = torch.randn(64, 32, requires_grad=True)
for step in range(int(sys.argv[1])):
    debugger.start()
    y = torch.nn.functional.gelu(x * 2)
    torch.sigmoid(y.clone().relu_()).sum().backward()
    debugger.stop()
    debugger.step()
    print(x.grad.double().sum().item(), flush=True)
    sys.stdin.readline()
"""
FAULTS = {"Functional.gelu.0.forward": "inaccurate", "Torch.sigmoid.0.backward": "inaccurate"}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def openssl(folder, words):
    subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)


def issue_certificates(folder):
    folder.mkdir()
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    openssl(folder, f"{new} -subj /CN={folder.name} -keyout ca.key -out ca.crt")
    for name in ("server", "client"):
        own = f"-subj /CN={name} -keyout {name}.key -out {name}.crt"
        openssl(folder, f"{new} {own} -CA ca.crt -CAkey ca.key")
    return folder


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return issue_certificates(tmp_path_factory.mktemp("tls") / "ours")


@contextlib.contextmanager
def process(command, folder):
    with subprocess.Popen(
        list(map(str, command)), cwd=folder, stdin=subprocess.PIPE, **PIPES
    ) as own:
        try:
            yield own
        finally:
            own.kill()


@contextlib.contextmanager
def checking(folder, *flags, program=None):
    """The checker, with the `place` at which it waits."""
    with process([*(program or warm_command()), "check-ops", *flags], folder) as checker:
        line = checker.stdout.readline()
        assert line.startswith("Waiting for calls at "), checker.communicate()
        checker.place = line.split()[-1]
        yield checker


def answer_of(checker, folder):
    out, err = checker.communicate(timeout=120)
    return Check(checker.returncode, out, err, folder / "output")


def job(folder, options, *words, python=None):
    settings = {"task": "tensor", "dump_path": "dump", "tensor": {"online_run_ut": True} | options}
    (folder / "job.json").write_text(json.dumps(settings, default=str))
    (folder / "job.py").write_text(JOB)
    return process([python or warm_python(), "job.py", *words], folder)


def run_job(folder, options, *words):
    with job(folder, options, *words) as running:
        out, err = running.communicate(timeout=120)
    assert running.returncode == 0, err
    return out, err


def over_socket(checker, tls=""):
    host, port = checker.place.split(":")
    assert host == "127.0.0.1"
    return {"host": host, "port": int(port), "tls_path": tls}


@pytest.mark.parametrize("transport", ["folder", "tls"])
def test_the_faults_of_a_running_job_are_found(transport, tls, tmp_path):
    flags = ["--watch", "shared"] if transport == "folder" else ["--listen", 0, "--tls", tls]
    with checking(tmp_path, *flags) as checker:
        options = {"nfs_path": "shared"} if transport == "folder" else over_socket(checker, tls)
        _, err = run_job(tmp_path, options, 2, "faulty")
        answer = answer_of(checker, tmp_path)
    assert (answer.status, answer.failures) == (1, FAULTS), answer.out + answer.err
    assert "fails: Functional.gelu.0.forward (step 1, rank 0, " in answer.out
    rows = table(answer.folder, "accuracy_checking_result")
    assert [row["Backward Result"] for row in rows if "relu_" in row["API name"]] == ["passed"] * 2
    assert "not checked" not in err
    assert not list(tmp_path.rglob("*.calls")) and not list(tmp_path.rglob("*.pt"))


def test_msprobes_config_and_a_checker_that_starts_late(tmp_path):
    _, err = run_job(tmp_path, {"nfs_path": "shared", "online_run_ut_recompute": True}, 1)
    assert "6 of 6 records wait in" in err
    options = {"is_online": True, "nfs_path": "shared", "rank_list": [0], "black_list": ["sum"]}
    (tmp_path / "checker.json").write_text(json.dumps({"task": "run_ut", "run_ut": options}))
    done = run(
        "-f", "pytorch", "run_ut", "-config", "checker.json", cwd=tmp_path, program=warm_command()
    )
    coverage = (
        Check(done.returncode, done.stdout, done.stderr, tmp_path / "output").passes().summary
    )
    assert (coverage["coverage"]["compared"], coverage["coverage"]["backward"]) == (5, 0)


def test_wrong_certificates_are_refused_on_both_sides(tls, tmp_path):
    stranger = issue_certificates(tmp_path / "stranger")
    with checking(tmp_path, "--listen", 0, "--tls", tls) as checker:
        _, err = run_job(tmp_path, over_socket(checker, stranger), 1)
        assert "its certificate is refused" in err and "12 of 12 records were not checked" in err
        (stranger / "ca.crt").write_bytes((tls / "ca.crt").read_bytes())
        _, err = run_job(tmp_path, over_socket(checker, stranger), 1)
        assert "unknown ca" in err and "12 of 12 records were not checked" in err
        with socket.create_connection(("127.0.0.1", over_socket(checker)["port"])) as plain:
            plain.sendall(b"no TLS at all\n")
        run_job(tmp_path, over_socket(checker, tls), 1)
        answer = answer_of(checker, tmp_path).passes()
    assert (
        answer.summary["coverage"]["compared"] == 6 and answer.err.count("refused 127.0.0.1") == 3
    )


def test_it_does_not_listen_beyond_loopback_without_certificates(tmp_path):
    done = run("check-ops", "--listen", "0.0.0.0:0", cwd=tmp_path)
    assert done.returncode == 2 and "needs certificates" in done.stderr


@pytest.mark.parametrize("transport", ["folder", "socket"])
def test_the_job_survives_the_checker(transport, tmp_path):
    flags = ["--watch", "shared"] if transport == "folder" else ["--listen", 0]
    with checking(tmp_path, *flags) as checker:
        options = {"nfs_path": "shared"} if transport == "folder" else over_socket(checker)
        with job(tmp_path, options, 3) as running:
            first = float(running.stdout.readline())
            checker.kill()
            checker.wait()
            out, err = running.communicate(timeout=120)
    assert running.returncode == 0 and float(out.split()[-1]) == pytest.approx(3 * first)
    assert ("of 36 records wait in" if transport == "folder" else "of 36 records were not") in err
    if transport == "folder":
        with checking(tmp_path, *flags, "-o", "second/output") as second:
            answer = answer_of(second, tmp_path / "second").passes()
        assert answer.summary["coverage"]["compared"] >= 12


def test_a_checker_that_is_stopped_gives_its_answer(tmp_path):
    with checking(tmp_path, "--listen", 0, "--ranks", "0-1", program=[COMMAND]) as checker:
        run_job(tmp_path, over_socket(checker), 1)
        checker.terminate()
        answer = answer_of(checker, tmp_path)
    assert (answer.status, answer.summary["coverage"]["compared"]) == (2, 6)
    assert "was stopped" in answer.err and not list(answer.folder.glob(".incoming*"))


def test_a_job_that_dies_is_never_a_pass(tmp_path):
    with checking(tmp_path, "--listen", 0) as checker:
        with job(tmp_path, over_socket(checker), 3, python=sys.executable) as running:
            running.stdout.readline()
        answer = answer_of(checker, tmp_path)
    assert (answer.status, answer.verdict) == (2, "inconclusive") and "was lost" in answer.err
