"""A tiny random model of any causal architecture, made by shrinking its default config."""

import contextlib
import dataclasses

import torch
import transformers

from tests.support.tiny_models import BOS, EOS, VOCABULARY

CAUSAL_TYPES = sorted(transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
_MOST_PARAMETERS = 30_000_000
_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input unpadded_vocab_size",
    512: "max_position_embeddings n_positions max_target_positions",
    64: """hidden_size d_model n_embd emb_dim embed_dim word_embed_proj_dim intermediate_size
        ffn_dim decoder_ffn_dim encoder_ffn_dim dim_ff dff ffn_hidden_size intermediate_size_mlp
        dense_intermediate_size lru_width attention_hidden_size embedding_size""",
    32: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        moe_shared_expert_intermediate_size expert_ffn_hidden_size kv_lora_rank q_lora_rank
        index_n_heads""",
    16: """head_dim v_head_dim global_head_dim linear_key_head_dim linear_value_head_dim
        mamba_d_head mamba_head_dim mamba_chunk_size chunk_size index_head_dim
        hidden_size_per_layer_input""",
    9: "sliding_window attention_chunk_size index_topk attention_window_size",
    8: """qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads state_size
        mamba_d_state ssm_state_size""",
    4: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers
        num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads
        encoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts
        linear_num_value_heads""",
    2: "num_key_value_heads num_experts_per_tok moe_topk moe_k linear_num_key_heads",
    1: "n_group topk_group n_groups first_k_dense_replace",
}
_SETTINGS = {name: size for size, names in _SIZES.items() for name in names.split()}
_SETTINGS |= {"bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": EOS}
_SETTINGS |= {"is_decoder": True, "initializer_range": 0.15, "num_kv_shared_layers": 0}
# What the common sizes leave at odds, or without one of the architecture's kinds of layer.
_MAMBA = {"layer_types": ["linear_attention", "full_attention"] * 2}
_EXCEPTIONS = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 9},
    "falcon_h1": {"mamba_d_ssm": 128},
    "granitemoehybrid": _MAMBA,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
}


def shrunk_config(kind, exceptions):
    """Sizes that the class derives from others are left to it."""
    settings = {}
    for field in dataclasses.fields(kind):
        if field.name in _SETTINGS and (field.default is not None or "head" in field.name):
            settings[field.name] = _SETTINGS[field.name]
    if "kv_lora_rank" in settings:
        settings["num_key_value_heads"] = 4
        settings.pop("head_dim", None)
    default = kind()
    for name in kind.sub_configs:
        if part := getattr(default, name, None):
            with contextlib.suppress(Exception):
                settings[name] = shrunk_config(type(part), {})
    return kind(**settings | exceptions)


def tiny_model_of(model_type):
    """Raises if the architecture cannot be shrunk in this way."""
    config = shrunk_config(transformers.CONFIG_MAPPING[model_type], _EXCEPTIONS.get(model_type, {}))
    build = transformers.AutoModelForCausalLM.from_config
    with torch.device("meta"):
        if build(config, attn_implementation="eager").num_parameters() > _MOST_PARAMETERS:
            raise ValueError("It stays large.")
    torch.manual_seed(0)
    model = build(config, attn_implementation="eager", dtype=torch.float32).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("bias") and not weight.any():  # zeros would hide what padding leaks
                weight.normal_(std=0.1)
        model(torch.arange(2, VOCABULARY, 2)[None])
    return model
