"""A Llama model as llama.cpp's files."""

import ctypes
import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

FORMATS = {"int8": "Q8_0", "int4": "Q4_0"}


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("llama_cpp", "gguf"))


def write_model(model: Any, path: Path) -> None:
    """Without a tokenizer, and without llama.cpp's order of rotary pairs: it is only for timing."""
    import gguf

    config = model.config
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
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, target: Path, scheme: str) -> None:
    """By llama.cpp's own rules, which also choose the format of the head."""
    api: Any = importlib.import_module("llama_cpp")
    silence = api.llama_log_callback(lambda *_: None)
    api.llama_log_set(silence, None)
    settings = api.llama_model_quantize_default_params()
    settings.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{FORMATS[scheme]}")
    status = api.llama_model_quantize(
        os.fsencode(source), os.fsencode(target), ctypes.byref(settings)
    )
    api.llama_log_set(api.llama_log_callback(), None)
    if status:
        raise RuntimeError(f"llama.cpp cannot quantise {source}")
