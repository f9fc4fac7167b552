"""Records the sweep's pairs, and says for each what the right answer is."""

import functools
import random
import shutil
import zlib
from dataclasses import asdict

import torch

from architectures import PRETRAINED
from faults import SHAPES, Sites, moved
from jobs import VARIANTS, Job, variants_of
from recordings import record

FAULT_STEPS = (0, 0, 1, 2)
# Where sound runs differ by more than this, five times as much is no longer a small fault.
MOST_NOISE = 0.2


def _recorded(path, job, steps, run_step=None):
    shutil.rmtree(path, ignore_errors=True)
    return str(record(path, job.model, run_step or job.run_step, steps=steps))


def clean_trials(folder, architecture, seed, steps=10):
    goldens = {}
    for variant, decodes in variants_of(architecture):
        name = f"{architecture}-{seed}-{'decode' if decodes else 'train'}"
        if decodes not in goldens:
            goldens[decodes] = _recorded(folder / name, Job(architecture, seed, decodes), steps)
        job = Job(architecture, seed, decodes, **VARIANTS[variant])
        target = _recorded(folder / f"{name}-{variant}", job, steps)
        yield {"architecture": architecture, "target": target, "golden": goldens[decodes]}


def _run(job, sites, step, is_at_the_end):
    with sites.on() if is_at_the_end else torch.enable_grad():
        job.run_step(step)


def _tensors(job, last_step):
    """The tensor at each site of the last step, with no recorder."""
    found = {}

    def keep(site, tensor):
        found[site] = tensor.float()
        return tensor

    def wanted(site):
        is_costly = site.phase == "optimizer" and job.architecture in PRETRAINED
        return not is_costly or zlib.crc32(site.call.encode()) % 6 == 0

    sites = Sites(job, keep, wanted)
    for step in range(last_step + 1):
        _run(job, sites, step, step == last_step)
    return found


def _noises(target, golden):
    """For each site that both runs have: the distance between them there, and the golden norm."""
    noises = {}
    for site, tensor in target.items():
        if site in golden and golden[site].shape == tensor.shape:
            distance, norm = (tensor - golden[site]).norm().item(), golden[site].norm().item()
            is_mask = not golden[site].min() > -1e4
            if norm > 0 and distance < MOST_NOISE * norm and not is_mask:
                noises[site] = distance, norm
    return noises


def _faulty(path, job, site, step, change):
    sites = Sites(job, lambda _, tensor: change(tensor), site.__eq__)
    return _recorded(path, job, step + 1, lambda at: _run(job, sites, at, at == step))


def fault_trials(folder, architecture, seed, count):
    """Half are 5 to 10 times the noise at their place, the others 10 % to 100 % of the tensor."""
    choose = random.Random(f"{architecture}{seed}")
    torch.manual_seed(seed)
    variants = [name for name, decodes in variants_of(architecture) if not decodes]
    variants = [name for name in variants if "checkpointing" not in name]
    golden = _recorded(folder / f"{architecture}-{seed}", Job(architecture, seed), 3)
    golden_tensors = functools.cache(lambda step: _tensors(Job(architecture, seed), step))
    group = 6 if architecture in PRETRAINED else 2  # Trials that share one measurement of noise.
    for first in range(0, count, group):
        is_subtle = first // group % 2 == 0
        # In float32 a sound kernel of another make is itself several times the noise away.
        variant = choose.choice([name for name in variants if "16" in name or not is_subtle])
        step = choose.choice(FAULT_STEPS)

        def make_target(variant=variant):
            return Job(architecture, seed, **VARIANTS[variant])

        noises = _noises(_tensors(make_target(), step), golden_tensors(step))
        for index in range(first, min(first + group, count)):
            # Upstream of all rounding there is no noise to be a multiple of.
            sites = [s for s, (far, norm) in noises.items() if far > 1e-5 * norm or not is_subtle]
            phases = {site.phase for site in sites}
            order = ["forward", "forward", "backward", "backward", "optimizer"]
            phase = choose.choice([phase for phase in order if phase in phases])
            site = choose.choice([site for site in sites if site.phase == phase])
            noise, norm = noises[site]
            distance = choose.uniform(5, 10) * noise
            if not is_subtle:
                distance = max(10 * noise, 10 ** choose.uniform(-1, 0) * norm)
            shape = choose.choice(list(SHAPES))
            target = _faulty(
                folder / f"{architecture}-{seed}-fault{index}",
                make_target(),
                site,
                step,
                lambda tensor, how=(shape, distance, index): moved(tensor, *how),
            )
            fault = asdict(site) | {"step": step, "shape": shape, "variant": variant}
            fault |= {"is_subtle": is_subtle, "noise": noise / norm, "size": distance / norm}
            yield {"architecture": architecture, "target": target, "golden": golden, "fault": fault}
