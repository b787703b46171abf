"""train.py with the model sharded over ranks. Every rank runs the same loop, and rank 0 holds the lease.

baton run examples/external_trainer.toml \
    --set trainer.command="torchrun --standalone --nproc-per-node 2 external_trainer/train_fsdp.py"
"""

import os
from pathlib import Path

import baton
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.fsdp import fully_shard
from transformers import AutoConfig, AutoModelForCausalLM

dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
trainer = baton.Trainer()  # After init_process_group, so that it finds the ranks.
job = trainer.settings
if job.device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(job.seed)
if job.random_init:
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(job.model_folder))
else:
    model = AutoModelForCausalLM.from_pretrained(job.model_folder, dtype=torch.float32)
mesh = dist.init_device_mesh(job.device, (ranks,))
for module in [*model.model.layers, model]:
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), betas=job.betas, eps=job.epsilon, weight_decay=job.weight_decay)


def save_weights(folder: Path) -> None:
    """Inference workers read whole tensors. Every rank helps to gather them, and one writes."""
    whole = states.get_model_state_dict(model, options=states.StateDictOptions(full_state_dict=True, cpu_offload=True))
    if rank == 0:
        model.save_pretrained(folder, state_dict=whole)


def shards() -> dict[str, object]:
    return dict(zip(["model", "optimizer"], states.get_state_dict(model, optimizer), strict=True))


def save_state(folder: Path) -> None:
    dcp.save(shards(), checkpoint_id=folder / "shards")


def load(folder: Path) -> None:
    dcp.load(state := shards(), checkpoint_id=folder / "shards")
    states.set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])


def backward(part: baton.Batch) -> torch.Tensor:
    data = {name: torch.from_numpy(array).to(job.device) for name, array in vars(part.padded()).items()}
    logits = model(input_ids=data["tokens"][:, :-1], use_cache=False).logits / part.temperature
    logprobs = logits.log_softmax(-1).gather(-1, data["tokens"][:, 1:, None]).squeeze(-1)
    losses, log_ratio = -logprobs, torch.zeros_like(logprobs)
    if part.objective == "policy":
        log_ratio, advantages = logprobs - data["logprobs"][:, 1:], data["advantages"][:, None]
        clipped = log_ratio.exp().clamp(1 - job.clip_low, 1 + job.clip_high)
        losses = -torch.minimum(log_ratio.exp() * advantages, clipped * advantages)
    shares = data["loss_weights"][:, 1:] / (part.total_loss_weight or 1)
    loss = (losses * shares).sum()
    (loss * ranks).backward()  # FSDP takes the mean of the ranks' gradients, and we want their sum.
    return torch.stack([loss, (log_ratio.abs() * shares).sum()]).detach()


for batch in trainer.batches(save_weights=save_weights, save_state=save_state, load=load):
    if batch.first_of_phase:
        optimizer.state.clear()
    optimizer.param_groups[0]["lr"] = batch.learning_rate
    optimizer.zero_grad()
    parts = batch.micro_batches(job.micro_batch_tokens, ranks=ranks)[rank::ranks]
    dist.all_reduce(totals := torch.stack([backward(part) for part in parts]).sum(0))
    grad_norm = torch.nn.utils.clip_grad_norm_(model.parameters(), job.max_grad_norm or torch.inf).full_tensor()
    optimizer.step()
    trainer.commit(loss=totals[0], grad_norm=grad_norm, logprob_gap_mean=totals[1])

dist.destroy_process_group()
