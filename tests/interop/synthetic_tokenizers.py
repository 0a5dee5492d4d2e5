"""Small tokenizers with the settings of real ones, trained on the text that they are tested on."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path

import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, PreTokenizer, Sequence, Split
from transformers.convert_slow_tokenizer import bytes_to_unicode

VOCAB_SIZE = 2048
BOS_TOKEN, EOS_TOKEN, PLAIN_ADDED_TOKEN = "<|im_start|>", "<|im_end|>", "<think>"
TEXTS = {
    "english": "I'm sure THEY'RE wrong: it's 1234567.89 km, isn't it? We'll see...\n\nYes!\n",
    "european": "Größere Äpfel, déjà-vu, ¿qué año? Съешь ещё этих булок. Καλημέρα!",
    "east-asian": "今天天气很好，共2048个。こんにちは、カタカナ abc漢字def 안녕하세요",  # noqa: RUF001
    "combining-marks": "नमस्ते दुनिया, สวัสดีครับ, مَرْحَبًا بالعالم",
    "emoji": "Go 🦙🚀, 👩\u200d🔬 and ✅ 3½ €",
    "code": 'def parseHTTPHeader(x_1):\r\n\tif x >= 0x1F00:\n        return {"a/b": [1,22]};\n// c',
    "special-tokens": f"{BOS_TOKEN}user\nHi {PLAIN_ADDED_TOKEN}\nso{EOS_TOKEN}\n<|im_other|>",
}

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
PREFIX = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
DIGIT, DIGIT_GROUP = r"\p{N}", r"\p{N}{1,3}"


def split_on(*alternatives: str) -> PreTokenizer:
    return Split(Regex("|".join(alternatives)), "isolated")


def list_cased_words(suffix: str, exclusion: str = "") -> list[str]:
    upper, lower = (f"{letters[:-1]}{exclusion}]" for letters in [UPPER, LOWER])
    return [f"{PREFIX}{upper}*{lower}+{suffix}", f"{PREFIX}{upper}+{lower}*{suffix}"]


@dataclass(frozen=True)
class BPESettings:
    splits: list[PreTokenizer]
    model_type: str = "llama"
    uses_gpt2_regex: bool = False
    ignores_merges: bool = False
    adds_bos: bool = False
    normalizes: bool = False


WORDS, LINE_END = [CONTRACTIONS, PREFIX + r"\p{L}+"], SYMBOLS + r"[\r\n]*"
PATH_END = SYMBOLS + r"[\r\n/]*"
LLAMA3_SPLIT = split_on(*WORDS, DIGIT_GROUP, LINE_END, SPACES)
QWEN35_SPLIT = split_on(
    CONTRACTIONS, PREFIX + r"[\p{L}\p{M}]+", DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", SPACES
)
DEEPSEEK_V3_SPLITS = [
    split_on(DIGIT_GROUP),
    split_on("[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"),
    split_on(
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+""",
        r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
        r" ?[\p{P}\p{S}]+[\r\n]*",
        SPACES,
    ),
]
DEEPSEEK_CODER_SPLITS = [
    *map(
        split_on,
        [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"],
    ),
    Digits(individual_digits=True),
]
KIMI_WORDS = [r"[\p{Han}]+", *list_cased_words(CONTRACTIONS + "?", r"&&[^\p{Han}]")]

# The keys are the expected values of tokenizer.ggml.pre.
BPE_SETTINGS = {
    "gpt-2": BPESettings([], uses_gpt2_regex=True),
    "smollm": BPESettings([Digits(individual_digits=True)], uses_gpt2_regex=True),
    "llama-bpe": BPESettings([LLAMA3_SPLIT], ignores_merges=True, adds_bos=True),
    "smaug-bpe": BPESettings([LLAMA3_SPLIT]),
    "glm4": BPESettings([LLAMA3_SPLIT], "glm4_moe", ignores_merges=True),
    "qwen2": BPESettings([split_on(*WORDS, DIGIT, LINE_END, SPACES)], normalizes=True),
    "qwen35": BPESettings([QWEN35_SPLIT], normalizes=True),
    "tekken": BPESettings(
        [split_on(*list_cased_words(""), DIGIT, PATH_END, SPACES)],
        ignores_merges=True,
        adds_bos=True,
    ),
    "gpt-4o": BPESettings(
        [split_on(*list_cased_words(CONTRACTIONS + "?"), DIGIT_GROUP, PATH_END, SPACES)],
        ignores_merges=True,
    ),
    "deepseek-v3": BPESettings(DEEPSEEK_V3_SPLITS, adds_bos=True),
    "deepseek-coder": BPESettings(DEEPSEEK_CODER_SPLITS),
    "kimi-k2": BPESettings([split_on(*KIMI_WORDS, DIGIT_GROUP, LINE_END, SPACES)], "deepseek_v3"),
}


def train_bpe(settings: BPESettings) -> Tokenizer:
    """Trains without splits, so that a merge crosses each boundary that llama.cpp must find."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE - 8, initial_alphabet=ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS.values(), trainer)
    tokenizer.model.ignore_merges = settings.ignores_merges
    byte_level = ByteLevel(add_prefix_space=False, use_regex=settings.uses_gpt2_regex)
    tokenizer.pre_tokenizer = Sequence([*settings.splits, byte_level])
    if settings.normalizes:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens([BOS_TOKEN, EOS_TOKEN])
    tokenizer.add_tokens([AddedToken(PLAIN_ADDED_TOKEN, normalized=False)])
    if settings.adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{BOS_TOKEN} $A", special_tokens=[(BOS_TOKEN, tokenizer.token_to_id(BOS_TOKEN))]
        )
    return tokenizer


def save_tiktoken(tokenizer: Tokenizer, directory: Path) -> None:
    """Writes tokenizer in the form of Kimi K2, which has no tokenizer.json."""
    byte_values = {character: value for value, character in bytes_to_unicode().items()}
    vocabulary = tokenizer.get_vocab(with_added_tokens=False)
    with (directory / "tiktoken.model").open("w") as file:
        for token in sorted(vocabulary, key=vocabulary.__getitem__):
            encoded = base64.b64encode(bytes(byte_values[character] for character in token))
            print(encoded.decode(), vocabulary[token], file=file)
    added_tokens = {
        token_id: {"content": token.content, "special": token.special}
        for token_id, token in tokenizer.get_added_tokens_decoder().items()
    }
    settings = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added_tokens}
    (directory / "tokenizer_config.json").write_text(json.dumps(settings))


def train_sentencepiece(directory: Path, *, adds_prefix_space: bool) -> None:
    """Writes tokenizer.model. Emoji are left out of training, so they fall back to bytes."""
    with (directory / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(text for name, text in TEXTS.items() if name != "emoji"),
            model_writer=file,
            model_type="bpe",
            vocab_size=600,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=adds_prefix_space,
            minloglevel=2,
        )
