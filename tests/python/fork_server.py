"""Runs Python programs in forks of a process that has done their slow imports. See warm.py.

Usage: fork_server.py serve SOCKET MODULE...    Serves until its input ends.
       fork_server.py ask SOCKET ARGUMENT...    Acts as `python ARGUMENT...`: a script, or -c.
"""

import contextlib
import gc
import importlib
import marshal
import os
import select
import signal
import socket
import sys
import types
from pathlib import Path

LONGEST_REQUEST = 1 << 17


def ask(address, arguments):
    """Lends its descriptors to the fork, and ends as that does."""
    # A worker of check-ops has its link on 3.
    descriptors = range(4 if Path("/proc/self/fd/3").exists() else 3)
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(address)
    request = arguments, str(Path.cwd()), dict(os.environ)
    socket.send_fds(link, [marshal.dumps(request)], descriptors)
    status = int(link.recv(16))
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(address, modules):
    """Returns only in a fork, with the link to the process that asked for it."""
    gc.disable()
    for name in modules:
        importlib.import_module(name)
    gc.freeze()  # Or a fork would copy all of these objects, by looking at them.
    gc.enable()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
            link, _ = listener.accept()
            if os.fork() == 0:
                return link
            link.close()
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def supervise(link):
    """Returns only in a further fork, which is killed if the process that asked for it is."""
    message, descriptors, _, _ = socket.recv_fds(link, LONGEST_REQUEST, 4)
    if (pid := os.fork()) == 0:
        link.close()
        return descriptors, *marshal.loads(message)
    select.select([os.pidfd_open(pid), link, sys.stdin], [], [])
    os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(OSError):
        link.send(b"%d" % status)
    os._exit(0)


def become(descriptors, arguments, folder, environment):
    """The interpreter then ends as ever: threads are joined, exit handlers run, objects freed."""
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    if arguments[0] == "-c":
        source, name = arguments.pop(1), "<string>"
        sys.path.insert(0, "")
    else:
        script = Path(arguments[0]).absolute()
        source, name = script.read_bytes(), str(script)
        main.__file__ = name
        sys.path.insert(0, str(script.parent))
    sys.argv = arguments
    exec(compile(source, name, "exec"), vars(main))


if __name__ == "__main__":
    role, address, *words = sys.argv[1:]
    if role == "ask":
        ask(address, words)
    sys.path.remove(str(Path(__file__).parent))
    become(*supervise(serve(address, words)))
