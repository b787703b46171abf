"""GRPO, and its supervised warm start, in plain PyTorch. Kill it at any instant: each batch enters the weights once."""

from pathlib import Path

import baton
import torch
from transformers import AutoConfig, AutoModelForCausalLM

trainer = baton.Trainer()  # Joins the run that $BATON_RUN names.
job = trainer.settings
torch.manual_seed(job.seed)
if job.random_init:
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(job.model_folder)).to(job.device)
else:
    model = AutoModelForCausalLM.from_pretrained(job.model_folder, dtype=torch.float32).to(job.device)
optimizer = torch.optim.AdamW(model.parameters(), betas=job.betas, eps=job.epsilon, weight_decay=job.weight_decay)


def save_state(folder: Path) -> None:
    torch.save(optimizer.state_dict(), folder / "optimizer.pt")


def load(folder: Path) -> None:
    model.load_state_dict(AutoModelForCausalLM.from_pretrained(folder).state_dict())
    optimizer.load_state_dict(torch.load(folder / "optimizer.pt"))


def backward(part: baton.Batch) -> torch.Tensor:
    """Adds this part's gradients. Returns its shares of the step's loss, entropy and gap to the sampler."""
    data = {name: torch.from_numpy(array).to(job.device) for name, array in vars(part.padded()).items()}
    logits = model(input_ids=data["tokens"][:, :-1], use_cache=False).logits / part.temperature
    everything = logits.log_softmax(-1)
    logprobs = everything.gather(-1, data["tokens"][:, 1:, None]).squeeze(-1)
    losses, log_ratio = -logprobs, torch.zeros_like(logprobs)
    if part.objective == "policy":
        log_ratio, advantages = logprobs - data["logprobs"][:, 1:], data["advantages"][:, None]
        clipped = log_ratio.exp().clamp(1 - job.clip_low, 1 + job.clip_high)
        losses = -torch.minimum(log_ratio.exp() * advantages, clipped * advantages)
    shares = data["loss_weights"][:, 1:] / (part.total_loss_weight or 1)
    loss = (losses * shares).sum()
    loss.backward()
    entropy = torch.special.entr(everything.detach().exp()).sum(-1)
    return torch.stack([loss, (entropy * shares).sum(), (log_ratio.abs() * shares).sum()]).detach()


for batch in trainer.batches(save_weights=model.save_pretrained, save_state=save_state, load=load):
    if batch.first_of_phase:
        optimizer.state.clear()
    optimizer.param_groups[0]["lr"] = batch.learning_rate
    optimizer.zero_grad()
    loss, entropy, gap = torch.stack([backward(part) for part in batch.micro_batches(job.micro_batch_tokens)]).sum(0)
    grad_norm = torch.nn.utils.clip_grad_norm_(model.parameters(), job.max_grad_norm or torch.inf)
    optimizer.step()
    trainer.commit(loss=loss, entropy=entropy, grad_norm=grad_norm, logprob_gap_mean=gap)
