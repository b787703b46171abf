"""TRL's side of `baton bench grpo`. It takes turns as tools/bench/peer_process.h describes."""

import argparse
import ctypes
import os
import random
import sys
import time
from pathlib import Path
from typing import TextIO

import torch
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast, PrinterCallback, TrainerCallback

SPECIAL_WORDS = ["<pad>", "<eos>"]


class Turns(TrainerCallback):
    """Holds the trainer between steps, and reports how long each took."""

    def __init__(self, commands: TextIO, replies: TextIO) -> None:
        self.commands = commands
        self.replies = replies
        self.start = 0.0

    def reply_and_wait(self, reply: object) -> None:
        print(reply, file=self.replies, flush=True)
        if not self.commands.readline():
            sys.exit()
        self.start = time.perf_counter()

    def on_train_begin(self, *_: object, **__: object) -> None:
        self.reply_and_wait(f"TRL {trl.__version__} GRPOTrainer")

    def on_step_end(self, *_: object, **__: object) -> None:
        self.reply_and_wait(time.perf_counter() - self.start)


def keep_freed_memory() -> None:
    """The malloc settings of Baton's trainer (base/allocator.h), which speed TRL up too."""
    m_trim_threshold, m_mmap_threshold = -1, -3
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_threshold, 32 << 20)
    libc.mallopt(m_trim_threshold, -1)


def word_tokenizer(words: list[str]) -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(SPECIAL_WORDS + words)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>")


def settings(arguments: argparse.Namespace) -> trl.GRPOConfig:
    """Float32, with everything that costs time and is not part of the step turned off."""
    return trl.GRPOConfig(
        output_dir=str(arguments.model / "trl"),
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        beta=0.0,
        optim="adamw_torch_fused",
        learning_rate=arguments.learning_rate,
        lr_scheduler_type="constant",
        max_steps=arguments.steps,
        num_generations=arguments.group_size,
        per_device_train_batch_size=arguments.micro_batch,
        gradient_accumulation_steps=arguments.prompts * arguments.group_size // arguments.micro_batch,
        max_completion_length=arguments.new_tokens,
        generation_kwargs={"min_new_tokens": arguments.new_tokens},
        pad_to_multiple_of=None,
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("turns", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--learning-rate", type=float, required=True)
    for name in ["steps", "prompts", "prompt-tokens", "group-size", "new-tokens", "micro-batch"]:
        parser.add_argument(f"--{name}", type=int, required=True)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    keep_freed_memory()
    # Whatever the libraries print must not be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def alternating_reward(completion_ids: list[list[int]], **_: object) -> list[float]:
        if [len(ids) for ids in completion_ids] != [arguments.new_tokens] * arguments.prompts * arguments.group_size:
            raise RuntimeError("TRL did not sample the agreed number of tokens")
        return [float(i % 2) for i in range(len(completion_ids))]

    config = AutoConfig.from_pretrained(arguments.model, pad_token_id=0, bos_token_id=None, eos_token_id=1)
    words = [f"w{i}" for i in range(config.vocab_size - len(SPECIAL_WORDS))]
    draw = random.Random(0)
    prompts = [
        " ".join(draw.choices(words, k=arguments.prompt_tokens)) for _ in range(arguments.steps * arguments.prompts)
    ]
    with arguments.turns.open() as commands:
        trainer = trl.GRPOTrainer(
            model=AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="sdpa"),
            reward_funcs=alternating_reward,
            args=settings(arguments),
            train_dataset=Dataset.from_dict({"prompt": prompts}),
            processing_class=word_tokenizer(words),
            callbacks=[Turns(commands, replies)],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


if __name__ == "__main__":
    main()
