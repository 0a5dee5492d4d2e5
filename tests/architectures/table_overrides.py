"""Facts that building a model on the meta device cannot reveal, keyed by model type."""

# The pseudo type of checkpoints in Mistral's native format, which have no model_type.
MISTRAL_NATIVE = "mistral-native"

# Stack layouts that follow a family's own quantized releases: (form, is_transposed).
STACK_FORMS = {
    "gemma4": ("stay-stacked", False),
    "gpt_oss": ("mxfp4-blocks", True),
    "llama4": ("split", True),
    "mistral4": ("stay-stacked", False),
    "qwen3_vl_moe": ("stay-stacked", True),
}

# vLLM loads these types with the code of another type, which its CPU build can construct.
VLLM_STACK_EQUIVALENTS = {"step3p7": "step3p5"}

# Substrings that such a type's loader replaces in a stored name: (old, new).
VLLM_RENAMINGS = {"step3p7": (".share_expert.", ".moe.share_expert.")}

# Read in vLLM's source: it loads only the weight of these stored names, into a quantizable layer.
VLLM_RENAMED_GATES = {
    "iquestloopcoder": {"model.gate_projections.#": "model.gate_projections.#.gate_proj"},
}

# transformers renames these types' skip list entries even for the base class, whose modules it
# does not rename. An anchored entry escapes the renaming.
ANCHORED_TOWER_ROOTS = {"paddleocr_vl": ["^projector", "^visual"]}

# Their configs lack a key that transformers' FP8 experts read.
TYPES_WITHOUT_FP8_EXPERTS = [
    "lfm2_moe",
    "nemotron_h",
    "nemotron_h_omni",
    "nllb-moe",
    "switch_transformers",
    "vitpose",
    "vitpose_backbone",
]

TYPE_FLAGS = {
    # transformers builds one linear layer per expert under compressed-tensors.
    "llama4": ("experts-as-linears",),
    # Read in vLLM's source: its loader renames weight_scale_inv, and then ignores it.
    "minimax_m3_vl": ("vllm-no-block",),
    **dict.fromkeys(TYPES_WITHOUT_FP8_EXPERTS, ("transformers-no-fp8-experts",)),
    # transformers prepends "model.model." to every entry, so no entry can name a head.
    "rf_detr": ("transformers-breaks-skip-list",),
}

# Traits by name suffix, read in SGLang's source: it permutes these rows but not their scales.
MODULE_TRAITS = {
    "llama4": {"self_attn.q_proj": "sglang-unquantized", "self_attn.k_proj": "sglang-unquantized"},
}


def get_family(model_type: str) -> str:
    """Returns the key of model_type in the tables above."""
    return model_type.removesuffix("_text")
