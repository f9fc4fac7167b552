"""Megatron Core, on gloo ranks, reshards two models and saves each layout in both formats.

The mp_rank folders are named as Megatron-LM's training loop names them, which needs a GPU.
"""

import argparse
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing
from megatron.core import parallel_state as ranks
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig

# Tensor, pipeline, virtual, expert and expert-tensor sizes, and the first stage's layers.
LAYOUTS = {
    "dense_whole": (1, 1, None, 1, 1, None),
    "dense_cut": (2, 2, None, 1, 2, None),
    "dense_virtual": (1, 2, 2, 1, 1, None),
    "dense_uneven": (1, 2, None, 1, 1, 1),
    "moe_whole": (1, 1, None, 1, 1, None),
    "moe_cut": (2, 1, None, 2, 2, None),
    "moe_uncut_experts": (2, 1, None, 2, 1, None),
}


def build(sizes, virtual, first, experts):
    config = TransformerConfig(
        num_layers=4,
        hidden_size=16,
        num_attention_heads=4,
        num_query_groups=2,
        ffn_hidden_size=24,
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=not experts,
        qk_layernorm=True,
        num_moe_experts=experts,
        moe_shared_expert_intermediate_size=experts and 8,
        use_cpu_initialization=True,
        pipeline_dtype=torch.float32,
        virtual_pipeline_model_parallel_size=virtual,
        num_layers_in_first_pipeline_stage=first,
        **sizes,
    )
    return {
        "model" if stage is None else f"model{stage}": GPTModel(
            config,
            get_gpt_layer_local_spec(num_experts=experts, qk_layernorm=True),
            vocab_size=32,
            max_sequence_length=8,
            pre_process=ranks.is_pipeline_first_stage(not virtual, stage),
            post_process=ranks.is_pipeline_last_stage(not virtual, stage),
            vp_stage=stage,
        )
        for stage in (range(virtual) if virtual else [None])
    }


def save(rank, world, root, name):
    tp, pp, virtual, ep, etp, first = LAYOUTS[name]
    family = name.split("_")[0]
    experts = 4 if family == "moe" else None
    sizes = {
        "tensor_model_parallel_size": tp,
        "pipeline_model_parallel_size": pp,
        "expert_model_parallel_size": ep,
        "expert_tensor_parallel_size": etp,
    }
    dist.init_process_group("gloo", f"file://{root}/store_{name}", rank=rank, world_size=world)
    ranks.initialize_model_parallel(virtual_pipeline_model_parallel_size=virtual, **sizes)
    chunks = build(sizes, virtual, first, experts)

    def sharded():
        return {key: chunk.sharded_state_dict() for key, chunk in chunks.items()}

    if name.endswith("whole"):
        for parameter in chunks["model"].parameters():
            parameter.data.normal_()
    else:
        loaded = dist_checkpointing.load(sharded(), str(root / f"{family}_whole_dist"))
        for key, chunk in chunks.items():
            chunk.load_state_dict(loaded[key])

    folder = f"mp_rank_{ranks.get_tensor_model_parallel_rank():02}"
    folder += f"_{ranks.get_pipeline_model_parallel_rank():03}" * (pp > 1)
    folder += f"_{ranks.get_expert_model_parallel_rank():03}" * (ep > 1)
    (root / name / folder).mkdir(parents=True)
    state = {key: chunk.state_dict_for_save_checkpoint() for key, chunk in chunks.items()}
    state["args"] = argparse.Namespace(num_experts=experts, swiglu=True, **sizes)
    torch.save(state, root / name / folder / "model_optim_rng.pt")
    (root / f"{name}_dist").mkdir(exist_ok=True)
    dist.barrier()
    dist_checkpointing.save(sharded(), str(root / f"{name}_dist"))
    dist.barrier()
    for child in torch.multiprocessing.active_children():
        child.kill()
    os._exit(0)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None
    # Each rank would spawn a manager of queues, which imports all of this again.
    forking = torch.multiprocessing.get_context("fork")
    torch.multiprocessing.get_context = lambda _=None: forking
    for name, (tp, pp, _, ep, etp, _) in LAYOUTS.items():
        world = pp * max(tp, ep * etp)
        arguments = (world, Path(sys.argv[1]), name)
        torch.multiprocessing.start_processes(save, arguments, world, start_method="fork")
