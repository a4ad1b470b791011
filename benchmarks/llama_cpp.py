"""llama.cpp's time for a token, with a Llama model's weights in its 8-bit format, Q8_0."""

import importlib.util
import json
import shutil
import statistics
import subprocess
from pathlib import Path
from typing import Any

import torch

PROGRAM = "llama-bench"


def is_installed() -> bool:
    return shutil.which(PROGRAM) is not None and importlib.util.find_spec("gguf") is not None


def write_model(model: Any, path: Path) -> None:
    """Without a tokenizer, and without llama.cpp's order of rotary pairs: it is only for timing."""
    import gguf

    config, layout = model.config, gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        theirs, values = names.get_name(name, try_suffixes=[".weight"]), weight.detach().numpy()
        if weight.dim() == 1:
            writer.add_tensor(theirs, values)
        else:
            writer.add_tensor(theirs, gguf.quantize(values, layout), raw_dtype=layout)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def step_milliseconds(path: Path, prompt: int, tokens: int) -> float:
    """The mean over `tokens` steps that follow a prompt of this length. It samples nothing."""
    flags = {"-m": path, "-p": 0, "-d": prompt, "-n": tokens, "-r": 1, "-o": "json"}
    flags["-t"] = torch.get_num_threads()
    command = [PROGRAM, *(str(part) for flag in flags.items() for part in flag)]
    [result] = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return statistics.fmean(result["samples_ns"]) / tokens / 1e6
