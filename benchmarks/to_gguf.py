"""A Llama or GPT-2 checkpoint as llama.cpp reads it. Usage, in the peers' Python: to_gguf.py MODEL FILE TYPE"""

import json
import sys

import gguf
import transformers


def describe(writer, config):
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_theta)


def add_tokenizer(writer, tokenizer, is_gpt2):
    names = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2" if is_gpt2 else "smollm")
    writer.add_token_list(names)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)


def main(name, file, kind):
    model, storage = transformers.AutoModelForCausalLM.from_pretrained(name), gguf.GGMLQuantizationType[kind]
    config, is_gpt2 = model.config, model.config.model_type == "gpt2"
    writer = gguf.GGUFWriter(file, config.model_type)
    describe(writer, config)
    add_tokenizer(writer, transformers.AutoTokenizer.from_pretrained(name), is_gpt2)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    for key, parameter in model.named_parameters():
        values = parameter.detach().float().numpy()
        if is_gpt2 and ".h." in key:
            values = values.T.copy()
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring dimensions, where transformers rotates the two halves of a head.
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        own = storage if values.ndim == 2 and "wpe" not in key else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(key, (".weight", ".bias")), gguf.quantize(values, own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


if __name__ == "__main__":
    main(*sys.argv[1:])
