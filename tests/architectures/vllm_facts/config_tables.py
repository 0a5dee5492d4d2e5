"""What no class in transformers or vLLM states about an architecture's config."""

from typing import Any

# vLLM's name for an architecture, and transformers' name.
TRANSFORMERS_NAMES = {
    "ExaoneMoEForCausalLM": "ExaoneMoeForCausalLM",
    "KimiK25ForConditionalGeneration": "Kimi_K25ForConditionalGeneration",
    "LLaMAForCausalLM": "LlamaForCausalLM",
    "LightOnOCRForConditionalGeneration": "LightOnOcrForConditionalGeneration",
    "NemotronHPuzzleForCausalLM": "NemotronHForCausalLM",
    "PhiMoEForCausalLM": "PhimoeForCausalLM",
    "Qwen2_5OmniModel": "Qwen2_5OmniForConditionalGeneration",
    "Rnj1ForCausalLM": "Gemma3ForCausalLM",
    "BgeM3EmbeddingModel": "XLMRobertaModel",
    "BertSpladeSparseEmbeddingModel": "BertForMaskedLM",
}

# vLLM derives these from the generation class.
CONVERTED_ARCHITECTURES = [
    f"{family}ForSequenceClassification"
    for family in ("Gemma", "Gemma2", "Llama", "Mistral", "Phi3", "Qwen2", "Qwen3")
]

# A remote-code architecture has no config class. It gets these fields.
REMOTE_FIELDS: dict[str, Any] = {
    "vocab_size": 512,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 128,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
    "tie_word_embeddings": False,
    "pad_token_id": 0,
}
MOE = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 384,
    "num_shared_experts": 1,
    "first_k_dense_replace": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.0,
    "n_group": 1,
    "topk_group": 1,
}
ROUTED = MOE | {"n_routed_experts": 4, "n_shared_experts": 1}
LATENT = {
    "q_lora_rank": 128,
    "kv_lora_rank": 128,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
BAILING = MOE | {"use_bias": False, "use_qkv_bias": False}
EXAONE = {"activation_function": "silu", "layer_norm_epsilon": 1e-6, "num_layers": 2}
SOLAR: dict[str, Any] = {f"bskcn_{index}": [] for index in range(1, 5)} | {"bskcn_tv": [0.9, 0.8]}

# Architecture: its model_type in released checkpoints, and its fields beyond REMOTE_FIELDS.
REMOTE_ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "BailingMoeForCausalLM": ("bailing_moe", BAILING),
    "BailingMoeV2ForCausalLM": ("bailing_moe", BAILING),
    "DeepseekForCausalLM": ("deepseek", ROUTED),
    "ExaoneForCausalLM": ("exaone", EXAONE),
    "InternLM2ForCausalLM": ("internlm2", {}),
    "InternLM2ForRewardModel": ("internlm2", {}),
    "InternLM3ForCausalLM": ("internlm3", {}),
    "IQuestCoderForCausalLM": ("iquestcoder", {}),
    "IQuestLoopCoderForCausalLM": ("iquestloopcoder", {}),
    "LlamaBidirectionalForSequenceClassification": ("llama_bidirec", {"pooling": "avg"}),
    "LlamaBidirectionalModel": ("llama_bidirec", {"pooling": "avg"}),
    "MiMoForCausalLM": ("mimo", {}),
    "MiniCPMForCausalLM": ("minicpm", {"scale_emb": 1, "scale_depth": 1, "dim_model_base": 256}),
    "OrionForCausalLM": ("orion", {}),
    "PanguEmbeddedForCausalLM": ("PanguEmbedded", {}),
    "PanguUltraMoEForCausalLM": ("pangu_ultra_moe", ROUTED | LATENT),
    "Param2MoEForCausalLM": ("param2moe", BAILING),
    "SarvamMLAForCausalLM": ("sarvam_mla", BAILING | LATENT),
    "SarvamMoEForCausalLM": ("sarvam_moe", BAILING),
    "SolarForCausalLM": ("solar", SOLAR),
    "Step1ForCausalLM": ("step1", {"num_attention_groups": 2}),
    "TeleChat3ForCausalLM": ("telechat3", {}),
    "TeleFLMForCausalLM": ("TeleFLM", {}),
}

# Architecture: the model_type whose config class it uses, where transformers has no such model.
CONFIG_TYPES = {
    "BagelForConditionalGeneration": "bagel",
    "BailingMoeV3VLForConditionalGeneration": "bailing_moe_v3_vl",
    "ChatGLMForConditionalGeneration": "chatglm",
    "ChatGLMModel": "chatglm",
    "ColQwen3": "colqwen3",
    "DeepseekV41ForCausalLM": "deepseek_v41",
    "DeepseekVLV2ForCausalLM": "deepseek_vl_v2",
    "Dots3NoteForCausalLM": "dots3_note",
    "FunAudioChatForConditionalGeneration": "funaudiochat",
    "HfMoondream": "moondream3",
    "IsaacForConditionalGeneration": "isaac",
    "JinaForRanking": "qwen3",
    "JinaVLForRanking": "qwen2_vl",
    "KimiK3ForConditionalGeneration": "kimi_k3",
    "KimiVLForConditionalGeneration": "kimi_vl",
    "MiDashengLMModel": "midashenglm",
    "Moondream3ForCausalLM": "moondream3",
    "MossTranscribeDiarizeForConditionalGeneration": "moss_transcribe_diarize",
    "MuseGlimmerForCausalLM": "muse_glimmer_text",
    "OpenVLAForActionPrediction": "openvla",
    "OpsColQwen3Model": "ops_colqwen3",
    "Ovis": "ovis",
    "Qwen2ForProcessRewardModel": "qwen2",
    "Qwen2ForRewardModel": "qwen2",
    "Qwen3VLNemotronEmbedModel": "qwen3_vl_nemotron_embed",
    "Step3TextForCausalLM": "step3_text",
    "Step3VLForConditionalGeneration": "step3_vl",
    "Step3p5ForCausalLM": "step3p5",
    "UltravoxModel": "ultravox",
    "UnlimitedOCRForCausalLM": "unlimited-ocr",
}

# vLLM reads first_k_dense_replace and transformers reads this, so the two must agree.
DENSE_FIRST: dict[str, Any] = {"mlp_layer_types": ["dense", "sparse", "sparse", "sparse"]}
# Fields of the text config that released checkpoints set and the default config lacks.
TEXT_OVERRIDES: dict[str, dict[str, Any]] = {
    "deepseek_v4": {
        "compress_ratios": [0, 4, 128, 4],
        "layer_types": [
            "sliding_attention",
            "compressed_sparse_attention",
            "heavily_compressed_attention",
            "compressed_sparse_attention",
        ],
        "num_hash_layers": 1,
        "qk_rope_head_dim": 64,
    },
    **dict.fromkeys(["deepseek_v32", "glm4_moe_lite", "glm_moe_dsa"], DENSE_FIRST),
    "dots1": ROUTED,
    "glm4_moe": {"head_dim": 128},
    "glm4v_moe_text": {"head_dim": 128},
    "gte": {"position_embedding_type": "rope"},
    "llama": {"pad_token_id": 0},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 4},
    "hunyuan_vl_text": {"head_dim": 128},
    "hy_v3": DENSE_FIRST
    | {"first_k_dense_replace": 1, "expert_hidden_dim": 384, "moe_intermediate_size": 384},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2, "full_attn_idxs": [1, 3]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mimo_v2_flash": {
        "hybrid_layer_pattern": [0, 1, 0, 1],
        "moe_layer_freq": [0, 1, 1, 1],
        "layernorm_epsilon": 1e-5,
        "sliding_window_size": 128,
        "swa_head_dim": 192,
        "swa_num_attention_heads": 64,
        "swa_num_key_value_heads": 8,
        "swa_v_head_dim": 128,
        "layer_types": ["full_attention", "sliding_attention"] * 2,
        **DENSE_FIRST,
    },
    "inkling_text": {"padded_vocab_size": 512, "vocab_size": 512},
    "minimax_m3_vl_text": {
        **DENSE_FIRST,
        "hidden_act": "swigluoai",
        "moe_layer_freq": [0, 1, 1, 1],
    },
    "nomic_bert": {
        **dict.fromkeys(["mlp_fc1_bias", "mlp_fc2_bias", "qkv_proj_bias"], False),
        "layer_norm_epsilon": 1e-12,
        "n_embd": 768,
        "n_inner": 3072,
        "n_layer": 4,
        "rotary_emb_interleaved": False,
        "rotary_emb_scale_base": None,
    },
    "qwen4_exp_text": {
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
        "indexer_head_dim": 256,
        "indexer_kv_heads": 1,
        "indexer_n_heads": 2,
        "output_gate_type": "sigmoid",
    },
    "nemotron": {"num_key_value_heads": 8},
    "step3_text": {"moe_layers_enum": "1,2,3"},
    "step3p5": {
        "head_dim": 128,
        "layer_types": ["full_attention"] * 4,
        "max_position_embeddings": 128,
        "moe_layers_enum": "1,2,3",
        "share_expert_dim": 384,
        "use_head_wise_attn_gate": True,
    },
    "zamba2": {"layers_block_type": ["mamba", "hybrid"] * 2, "hybrid_layer_ids": [1, 3]},
    "gemma4_text": {
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 384,
    },
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "granitemoeshared": {"shared_intermediate_size": 384},
    "llama4_text": {"interleave_moe_layer_step": 2, "moe_layers": [1, 3]},
}

ABSENT = object()
# The same for fields outside the text config, by the top-level model_type.
NESTED_OVERRIDES: dict[str, dict[str, Any]] = {
    "dbrx": {
        "attn_config": {"rope_theta": 10000.0, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 2048}
        | dict.fromkeys(
            [
                "architectures",
                "chunk_size_feed_forward",
                "id2label",
                "is_encoder_decoder",
                "label2id",
                "output_hidden_states",
                "problem_type",
                "return_dict",
            ],
            ABSENT,
        ),
    },
    "ernie4_5_vl_moe": {
        "hidden_size": 2560,
        "im_patch_id": 1,
        "pixel_hidden_size": 1280,
        "spatial_conv_size": 2,
        "temporal_conv_size": 2,
        "use_temporal_conv": True,
        "vision_config": {"embed_dim": 1280, "mlp_ratio": 4},
    },
    "minimax_m3_vl": {
        "vision_config": {
            "img_token_compression_config": {"spatial_merge_size": 2, "temporal_patch_size": 2}
        }
    },
    "qianfan_ocr": {"vision_config": {"image_size": 448, "patch_size": 14}},
    "qwen3_omni_moe": {
        "enable_audio_output": False,
        "thinker_config": {
            "vision_config": {"apply_vit_abs_pos_embed": True, "image_size": 768},
        },
    },
    "qwen4_exp": {"vision_config": {"deepstack_visual_indexes": []}},
    "step3_vl": {"text_config": {"architectures": ["Step3TextForCausalLM"]}},
    "voxtral": {
        "audio_config": {
            "downsample_factor": 4,
            "global_log_mel_max": None,
            "hop_length": 160,
            "sampling_rate": 16000,
            "window_size": 400,
        }
    },
}

# Released checkpoints differ from what transformers saves by these substitutions.
RELEASED_NAMES = [
    (r"^language_model\.model\.model\.", "language_model.model."),
    (r"\bvision_tower\.(?=encoder\.layers|embeddings|head)", "vision_tower.vision_model."),
    (r"^language_model\.model\.(blocks|encoder\.layers)\.", "language_model.model.layers."),
    (r"^model\.(?=layers\.\d+\.(attn|ffn)\.(?!W))", ""),  # ModernBERT has attn.Wo.
    (r"\.attn\.norm\.", ".attn.kv_norm."),
    (r"^model\.hc_head\.hc_", "hc_head_"),
    (r"\b(mlp|shared_experts)\.linear_gate\.", r"\1.gate_proj."),
]
# save_pretrained renames their MLP's gate_proj as it does the attention's, so vLLM drops it.
MISNAMED_ON_SAVE = {"hy_v4"}
# Their releases store expert stacks as [experts, inputs, outputs].
TRANSPOSED_RELEASES = {"qwen3_vl_moe"}
# Their loaders name an expert's gate, up and down projections, unlike their expert layers.
EXPERT_NAMES = {"minimax_m3_vl": ("w1", "w3", "w2")}
# Their releases store one 3-D `.weight` for each projection, beside the router.
WEIGHT_STACK_RELEASES = {"step3_text", "step3_vl", "step3p5"}

# Fields that transformers writes, released checkpoints lack, and vLLM's config class rejects.
REMOVED_FIELDS = {"deepseek_v4": ["layer_types", "mlp_layer_types"]}

# Fields that vLLM reads from released configs. Each is added only if the constructor misses it.
MISSING_FIELDS: dict[str, Any] = {
    "activation_function": "swiglu",
    "image_size": 768,
    "block_auto_adjust_ff_dim": True,
    "block_dim": 2560,
    "block_ffn_dim_multiplier": 1.0,
    "block_multiple_of": 256,
    "conv_dim": 2560,
    "embedding_dropout": 0.0,
    "mhc": True,
    "mla_use_nope": True,
    "num_nextn_predict_layers": 0,
    "mla_scale_kv_lora": True,
    "mla_scale_q_lora": True,
    "multimodal_projector_bias": False,
    "position_embedding_type": "absolute",
    "projector_hidden_act": "gelu",
    "use_mup": False,
    "vision_feature_layer": -1,
    "zero_expert_type": "identity",
    "first_k_dense_replace": 1,
    "head_dim": 128,
    "moe_layer_freq": 1,
    "rope_theta": 10000.0,
    "rotary_dim": 64,
    "n_group": 1,
    "norm_topk_prob": True,
    "original_rope": True,
    "route_norm": True,
    "score_func": "sigmoid",
    "scoring_func": "sigmoid",
    "topk_group": 1,
    "tie_word_embeddings": False,
    "topk_method": "noaux_tc",
    "use_qk_norm": False,
    "use_routing_bias": True,
}

# Fields that the tiny sizes of tiny_configs.py contradict, by the model_type of any nested config.
TINY_OVERRIDES: dict[str, dict[str, Any]] = {
    "deepseek_v4": {"mlp_layer_types": ["hash_moe", "moe", "moe", "moe"]},
    "llama4_vision_model": {"intermediate_size": 1024, "vision_output_dim": 256},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"swa_num_key_value_heads": 2, "num_key_value_heads": 1},
}
# Their configs list layer indices, so two layers would be inconsistent.
FOUR_LAYER_TYPES = {"zamba2"}
