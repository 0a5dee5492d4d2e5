"""Values for config fields. A config takes only the fields that it has."""

from typing import Any


def assign_value(value: Any, fields: str) -> dict[str, Any]:
    return dict.fromkeys(fields.split(), value)


EXPERT_COUNT = 4
LAYER_COUNT_FIELDS = list(
    assign_value(
        None,
        """num_hidden_layers num_layers n_layer n_layers depth layers encoder_layers decoder_layers
        num_decoder_layers num_encoder_layers decoder_num_hidden_layers encoder_num_hidden_layers
        speech_encoder_layers t2u_encoder_layers t2u_decoder_layers conf_num_hidden_layers
        num_blocks l_layers x_layers r_layers""",
    )
)

# Every expert runs for every token, so rounding cannot change the routing.
FEW_EXPERTS = assign_value(
    EXPERT_COUNT,
    """num_experts num_local_experts n_routed_experts moe_num_experts num_experts_per_tok
    num_experts_per_token moe_topk moe_k moe_top_k top_k_experts zero_expert_num""",
) | assign_value(1, "n_group topk_group num_expert_group")

# With these, two layers include every layer kind.
SHORT_PERIODS = (
    assign_value(
        1,
        """first_k_dense_replace num_dense_layers attn_layer_offset expert_layer_offset
        moe_layer_start_index num_sparse_encoder_layers num_sparse_decoder_layers""",
    )
    | assign_value(
        2,
        """attn_layer_period expert_layer_period interleave_moe_layer_step encoder_sparse_step
        decoder_sparse_step cross_layer_interval""",
    )
    | assign_value(0, "num_kv_shared_layers")
    | assign_value([0], "deepstack_visual_indexes fullatt_block_indexes")
    | assign_value([1], "attn_layer_indices cross_attention_layers full_attn_idxs moe_layers")
)

# Multiples of 128. Hidden and intermediate sizes differ, and so do their doubles, so that a
# transposed expert stack has a different shape.
TINY_DIMENSIONS = (
    assign_value(
        256,
        """hidden_size d_model n_embd embed_dim emb_dim dim hidden_dim embedding_dim embedding_size
        word_embed_proj_dim out_hidden_size encoder_hidden_size decoder_hidden_size
        text_hidden_size vision_hidden_size audio_hidden_size projector_hidden_size projection_dim
        output_dim vision_output_dim projector_input_dim projector_output_dim pooler_hidden_size
        attention_hidden_size cross_attention_hidden_size lru_width output_hidden_size
        hidden_size_global projection_hidden_size input_embedding_size output_embedding_size""",
    )
    | assign_value(
        384,
        """intermediate_size intermediate_size_mlp dense_intermediate_size moe_intermediate_size
        shared_expert_intermediate_size shared_intermediate_size encoder_ffn_dim decoder_ffn_dim
        ffn_dim d_ff dff d_inner n_inner mlp_dim ffn_hidden_size expert_ffn_hidden_size dim_ff
        moe_shared_expert_intermediate_size share_expert_dim moe_hidden_size
        decoder_intermediate_size speech_encoder_intermediate_size t2u_encoder_ffn_dim
        t2u_decoder_ffn_dim projection_intermediate_size prefix_dense_intermediate_size""",
    )
    | assign_value(
        2,
        """num_attention_heads num_key_value_heads num_heads n_head n_heads attention_heads
        encoder_attention_heads decoder_attention_heads num_kv_heads kv_n_heads index_n_heads
        linear_num_key_heads linear_num_value_heads linear_num_heads swa_num_attention_heads
        swa_num_key_value_heads num_sliding_attention_heads decoder_num_attention_heads
        encoder_num_attention_heads decoder_num_key_value_heads encoder_num_key_value_heads
        o_groups num_attention_heads_per_layer num_key_value_heads_per_layer""",
    )
    | assign_value(
        128,
        """head_dim d_kv d_head dim_head kv_channels q_lora_rank kv_lora_rank o_lora_rank
        qk_nope_head_dim v_head_dim""",
    )
    | assign_value(8, "mamba_n_heads mamba_num_heads")
    | assign_value(64, "mamba_d_head mamba_head_dim position_embedding_size")
    | assign_value(16, "mamba_chunk_size mamba_d_state ssm_state_size state_size")
    | assign_value(1, "n_groups mamba_n_groups")
    | assign_value(512, "mamba_d_ssm")
)

TINY_VOCABULARY_SIZE = 512

# Each entry adds modules that most default configs do not build.
FEATURES: list[dict[str, Any]] = [
    {"tie_word_embeddings": False},
    {"tie_word_embeddings": True},
    {"q_lora_rank": 128},
    {"q_lora_rank": None},
    assign_value(1, "n_shared_experts num_shared_experts moe_num_shared_experts")
    | assign_value(384, "shared_intermediate_size shared_expert_intermediate_size"),
    {"enable_moe_block": True, "moe_intermediate_size": 384}
    | assign_value(EXPERT_COUNT, "num_experts top_k_experts"),
    {"is_moe": True},
    {"mlp_only_layers": [0]},
    {"moe_latent_size": 128},
    {"feed_forward_proj": "gated-gelu"},
    {"feed_forward_proj": "relu"},
    {"word_embed_proj_dim": 128},
    {"embedding_size": 384},
    {"add_cross_attention": True, "is_decoder": True},
    {"layer_types": ["linear_attention", "full_attention"]},
    {"mlp_layer_types": ["dense", "sparse"]},
    {"position_embedding_type": "relative_key"},
    {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    assign_value(
        True,
        """use_swiglu_ffn use_gated_mlp use_shared_attention_adapter add_adapter use_mask_token
        do_stable_layer_norm use_resampler vision_use_head add_projection use_qformer_text_input
        new_decoder_architecture""",
    ),
]

# Multiples of 128 from the second of four stages on.
STAGE_WIDTHS = [64, 128, 128, 256]
ONE_BLOCK_PER_STAGE = {"depths": [1, 1, 1, 1]}
FOUR_STAGES = ONE_BLOCK_PER_STAGE | {"embed_dim": 32, "num_heads": [1, 2, 2, 2]}
NARROW_VQVAE = {"base_channels": 32, "num_res_blocks": 1}

# Model types that the values above leave too large or invalid, by model type or else config
# class name.
TINY_OVERRIDES: dict[str, dict[str, Any]] = {
    "mamba2": {"num_heads": 4, "expand": 2},
    **assign_value(
        assign_value(EXPERT_COUNT, "num_local_experts num_experts_per_tok")
        | {"n_group": 1, "topk_group": 1},
        "bailing_hybrid kimi_linear",
    ),
    "blt": {"encoder_hash_byte_group_vocab": 64},
    "cohere2_vision": {"alignment_intermediate_size": 768},
    "gemma3n_vision": {"architecture": "test_resnet"},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
        "attention_hidden_size": 512,
    },
    "glpn": {"decoder_hidden_size": 16},
    "lw_detr": {"projector_scale_factors": [1.0]},
    "zaya": {"num_experts_per_tok": 1},
    "molmo2_adapter": {"vision_feature_layer": [1, 0]},
    "inkling_vision": {"num_hidden_layers": 4, "patch_size": 4},
    "whisper": {"max_source_positions": 32},
    "mgp-str": {"num_bpe_labels": 512, "num_wordpiece_labels": 512},
    "perceiver": {"d_latents": 256, "num_self_attends_per_block": 2, "num_latents": 16},
    "vjepa2": {"pred_num_hidden_layers": 2},
    "swin2sr": {"depths": [1, 1], "num_heads": [2, 2]},
    "efficientnet": {"width_coefficient": 0.5, "depth_coefficient": 0.1, "hidden_dim": 640},
    "align_vision_model": {"width_coefficient": 0.5, "depth_coefficient": 0.1},
    "emu3_vqgan": NARROW_VQVAE | {"hidden_size": 128, "codebook_size": 512, "embed_dim": 4},
    **assign_value(NARROW_VQVAE, "chameleon_vqgan janus_vqgan"),
    **assign_value(FOUR_STAGES, "swin swinv2 donut-swin maskformer-swin hiera"),
    "focalnet": ONE_BLOCK_PER_STAGE | {"embed_dim": 32, "hidden_sizes": [64, 128, 256, 256]},
    **assign_value(
        ONE_BLOCK_PER_STAGE | {"hidden_sizes": STAGE_WIDTHS},
        "convnext convnextv2 dinov3_convnext regnet resnet rt_detr_resnet",
    ),
    "bit": ONE_BLOCK_PER_STAGE | {"hidden_sizes": [128] * 4},
    **assign_value({"upsample_groups": 256}, "mimi mimi_decoder"),
    "dac": {"encoder_hidden_size": 8},
    **assign_value({"encoder_hidden_size": 4}, "neucodec xcodec2"),
    **assign_value(
        {"num_filters": 4, "depths": [1] * 7},
        """vibevoice_acoustic_tokenizer vibevoice_acoustic_tokenizer_encoder
        vibevoice_acoustic_tokenizer_decoder""",
    ),
}

# Fields that a default config leaves unusable, by model type or else config class name.
REQUIRED_VALUES: dict[str, dict[str, Any]] = {
    "esm": {"vocab_size": 33, "pad_token_id": 1},
    **assign_value({"head_dim": 128}, "hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl_text ministral"),
    **assign_value({"vocab_size": 32}, "wav2vec2-bert wav2vec2-conformer"),
    **assign_value({"num_key_value_heads": 2}, "nemotron moonshine_streaming"),
    "lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 384},
    "Qwen3OmniMoeTalkerConfig": {"spatial_merge_size": 2},
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2"},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 128,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
    },
    "DbrxAttentionConfig": {"rope_theta": 10000.0, "clip_qkv": 8.0},
    "deepseek_ocr2_text": {"num_hidden_layers": 2, "mlp_layer_types": ["dense", "sparse"]},
    "cohere_compass_text": {
        "rope_parameters": {
            kind: {"rope_type": "default", "rope_theta": 10000.0}
            for kind in ("full_attention", "sliding_attention")
        }
    },
    **assign_value({"vocabulary_map": {"<image>": 3}}, "chameleon emu3"),
    **assign_value({"prediction_length": 8}, "autoformer informer time_series_transformer"),
}

# Values for fields that default to None although the model cannot be built without them.
UNSET_FIELD_VALUES = assign_value(
    EXPERT_COUNT, "n_routed_experts num_experts num_experts_per_tok top_k_experts"
) | {"moe_intermediate_size": 384, "n_shared_experts": 1}
