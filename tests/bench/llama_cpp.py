"""llama.cpp's speed on a Llama model in Q8_0. It needs `llama-bench` on the PATH, and `gguf`."""

import json
import subprocess

import numpy as np

NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def write_q8_0(folder, path):
    """For timing only: it has no tokenizer, and its rotary halves are not interleaved."""
    import gguf
    import ml_dtypes  # noqa: F401  (safetensors needs it for bfloat16)
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    for name, values in load_file(folder / "model.safetensors").items():
        for theirs, ours in NAMES.items():
            name = name.replace(theirs, ours)
        kind = gguf.GGMLQuantizationType["Q8_0" if values.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(values.astype(np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tokens_a_second(path, count, threads):
    """Of new tokens after an empty prompt, once it has warmed up."""
    options = f"-p 0 -n {count} -t {threads} -r 1 -ngl 0 -o json".split()
    done = subprocess.run(["llama-bench", "-m", path, *options], capture_output=True, check=True)
    return json.loads(done.stdout)[0]["avg_ts"]
