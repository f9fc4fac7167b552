"""How often `compare` is right about an engine that shows only part of a real architecture.

The engine is the same model with hooks, in another dtype. See docs/native.md.
"""

import argparse
import collections
import copy
import random
import sys
import tempfile
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))

import architectures
import tensorprobe
from engines import as_engine, spoil
from recordings import record

# The engine's dtype, and the size of the planted error.
FAULTS = {torch.float32: 1e-3, torch.bfloat16: 0.3}


def styles(names, chance):
    some = set(chance.sample(names, len(names) // 3))
    return {
        "all": {"weights": True},
        "outputs": {"inputs": False, "form": torch.flatten},
        "a third": {"inputs": False, "keeps": some.__contains__},
    }


def as_dtype(batch, dtype):
    return {key: x.to(dtype) if x.is_floating_point() else x for key, x in batch.items()}


def try_model(name, folder, seed):
    """Yields the dtype, the style, whether a fault was planted, and whether the answer is right."""
    torch.manual_seed(seed)
    chance = random.Random(seed)
    model = architectures.build(name).eval()
    batch = architectures.batch(name, model)
    # Computed in float64 and then rounded, it differs from PyTorch as other float32 kernels would.
    exact = copy.deepcopy(model).double()
    level = chance.choice(["L0", "mix"])
    golden = record(folder / "golden", model, lambda _: model(**batch), level=level)
    paths = [row["module"] for row in tensorprobe.read(golden) if row["name"].startswith("Module")]
    names = sorted(set(paths))
    for dtype, error in FAULTS.items():
        engine = exact if dtype == torch.float32 else copy.deepcopy(model).to(dtype)
        given = as_dtype(batch, torch.float64 if dtype == torch.float32 else dtype)
        for style, options in styles(names, chance).items():
            if dtype == torch.float32:
                shape = options.get("form", lambda x: x)
                options["form"] = lambda x, shape=shape: shape(
                    x.float() if x.is_floating_point() else x
                )
            kept = filter(options.get("keeps", bool), names)
            layers = [n for n in kept if hasattr(engine.get_submodule(n), "weight")]
            for faulty in (None, *chance.sample(layers, min(1, len(layers)))):
                hook = faulty and spoil(engine.get_submodule(faulty), error)
                target = Path(tempfile.mkdtemp(dir=folder))
                with as_engine(target, engine, **options):
                    engine(**given)
                if hook:
                    hook.remove()
                answer = tensorprobe.compare(*chance.sample([target, golden], 2))
                found = [finding["module"] for finding in answer.findings]
                is_right = found == [faulty] if faulty else answer.verdict == "within_noise"
                if not is_right:
                    said = [f["message"] for f in answer.findings] or answer.problems
                    print(name, level, dtype, style, faulty, answer.verdict, found, said[:1])
                yield dtype, style, faulty is not None, is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="tuning, held_out, or names of architectures")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    sets = {"tuning": architectures.TUNING, "held_out": architectures.HELD_OUT}
    scores = collections.defaultdict(list)
    for name in (name for word in arguments.models for name in sets.get(word, [word])):
        with tempfile.TemporaryDirectory() as folder:
            try:
                for *case, is_right in try_model(name, Path(folder), arguments.seed):
                    scores[tuple(case)].append(is_right)
            except RuntimeError as error:
                print(f"{name} does not run in every dtype: {error}")
    for (dtype, style, is_faulty), rights in scores.items():
        what = "faults located" if is_faulty else "clean runs passed"
        print(f"{dtype}, {style}: {sum(rights)} of {len(rights)} {what}")


if __name__ == "__main__":
    main()
