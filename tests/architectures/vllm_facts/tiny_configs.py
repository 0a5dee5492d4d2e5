"""Shrinks the configs of configs.py until their weights take a few megabytes."""

from typing import Any

from config_tables import TINY_OVERRIDES
from configs import LAYER_COUNT, LAYER_COUNT_FIELDS, merge_fields

VOCABULARY_SIZE = 512
# The hidden size, the intermediate size and their doubles differ, so a transposed expert stack
# has another shape.
FIELDS_BY_SIZE = {
    256: """hidden_size d_model n_embd n_embed embed_dim hidden_dim dim embedding_size block_dim
        conv_dim word_embed_proj_dim out_hidden_size encoder_hidden_size text_hidden_size
        projector_hidden_size projection_dim projection_size output_dim vision_output_dim
        projector_input_dim projector_output_dim output_hidden_size pixel_hidden_size
        mm_embed_dim output_proj_dims""",
    384: """intermediate_size intermediate_size_mlp dense_intermediate_size moe_intermediate_size
        shared_expert_intermediate_size shared_intermediate_size encoder_ffn_dim decoder_ffn_dim
        ffn_dim n_inner ffn_hidden_size expert_ffn_hidden_size share_expert_dim block_ff_dim
        moe_shared_expert_intermediate_size projection_intermediate_size
        prefix_dense_intermediate_size""",
    2: """num_attention_heads num_key_value_heads num_heads n_head n_heads attention_heads
        encoder_attention_heads decoder_attention_heads num_kv_heads kv_n_heads index_n_heads
        linear_num_key_heads linear_num_value_heads swa_num_attention_heads o_groups
        swa_num_key_value_heads num_attention_heads_per_layer num_attention_groups""",
    128: """head_dim kv_channels q_lora_rank kv_lora_rank o_lora_rank qk_nope_head_dim v_head_dim
        swa_head_dim""",
    8: "mamba_n_heads mamba_num_heads",
    64: "mamba_d_head mamba_head_dim position_embedding_size",
    16: "mamba_d_state ssm_state_size state_size",
    1: "n_groups mamba_n_groups",
    512: "mamba_d_ssm downsample_hidden_size",
}
SIZES = {field: size for size, fields in FIELDS_BY_SIZE.items() for field in fields.split()}


def shrink_value(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return shrink_dimensions(value)
    if isinstance(value, list):
        return [shrink_value(key, item) for item in value]
    if type(value) is not int or value <= 0:
        return value
    if "vocab_size" in key:
        return min(value, VOCABULARY_SIZE)
    if key.endswith(("token_id", "token_index")) and value >= VOCABULARY_SIZE:
        return 1
    return SIZES.get(key, value)


def shrink_dimensions(config: dict[str, Any]) -> dict[str, Any]:
    shrunk = {key: shrink_value(key, value) for key, value in config.items()}
    if "qk_rope_head_dim" in config and "kv_lora_rank" in config:
        shrunk.pop("head_dim", None)  # Latent attention derives these.
        shrunk.pop("qk_head_dim", None)
    return merge_fields(shrunk, TINY_OVERRIDES.get(config.get("model_type", ""), {}))


def halve_layers(config: dict[str, Any]) -> dict[str, Any]:
    """Keeps two of the LAYER_COUNT layers, in each nested config where no layer kind is lost."""
    config = {
        key: halve_layers(value) if isinstance(value, dict) else value
        for key, value in config.items()
    }
    counts = {key: 2 for key in LAYER_COUNT_FIELDS if config.get(key) == LAYER_COUNT}
    lists = {
        key: value
        for key, value in config.items()
        if isinstance(value, list) and len(value) == LAYER_COUNT
    }
    halved = {key: [value[0], value[-1]] for key, value in lists.items()}
    if not counts or any(item not in halved[key] for key in lists for item in lists[key]):
        return config
    return config | counts | halved
