import shutil

import pytest
import torch
import transformers

from tests.jobs.command import EXAMPLES


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """Random weights, in an architecture that `transformers` and the engines know."""
    folder = tmp_path_factory.mktemp("tiny-llama")
    sizes = {"vocab_size": 388, "hidden_size": 128, "intermediate_size": 128, "max_position_embeddings": 512}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2, eos_token_id=1)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    shutil.copy(EXAMPLES / "quickstart/model/tokenizer.json", folder)
    return folder
