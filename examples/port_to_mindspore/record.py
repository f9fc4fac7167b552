"""Record a small transformer in PyTorch, and its port to MindSpore.

    python examples/port_to_mindspore/record.py runs original
    python examples/port_to_mindspore/record.py runs port
    python examples/port_to_mindspore/record.py runs epsilon    # or gelu, or transposed

    tensorprobe compare runs/port runs/original       # within_noise
    tensorprobe compare runs/epsilon runs/original    # diverged in module blocks.0.norm1

The original comes first, since it leaves its weights and data in runs/start.npz.
"""

import argparse
from pathlib import Path

MISTAKES = ("epsilon", "gelu", "transposed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="where the runs are kept")
    parser.add_argument("run", choices=("original", "port", *MISTAKES))
    parser.add_argument("--level", default="mix", choices=("L0", "L1", "mix"))
    options = parser.parse_args()
    start = options.folder / "start.npz"

    if options.run == "original":
        import original
        from tensorprobe.pytorch import PrecisionDebugger

        options.folder.mkdir(parents=True, exist_ok=True)
        model, train = original.prepare(start)
    else:
        if not start.exists():
            parser.error(f"{start} is missing: record the original first")
        import port
        from tensorprobe.mindspore import PrecisionDebugger

        model, train = port.prepare(start, mistake=None if options.run == "port" else options.run)

    debugger = PrecisionDebugger(dump_path=str(options.folder / options.run), level=options.level)
    for step in range(2):
        debugger.start(model)
        train(step)
        debugger.stop()
        debugger.step()


if __name__ == "__main__":
    main()
