"""An imported tokenizer gives the tokens of transformers, however its files are mixed."""

import json
import random

import pytest
import tokenizers
import transformers
from checkpoints import saved
from tokenizers import models, normalizers, pre_tokenizers, processors

import dia
from dia.models.checkpoint import checkpoint_of
from dia.models.tokenizer import read_tokenizer, tokenizer_text

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "The", "cat", "##s", "thé", "[", "]", "sep", "<", ">", "x", "鳥"]
BYTES = [
    "<|endoftext|>",
    *sorted(pre_tokenizers.ByteLevel.alphabet()),
    "Ġc",
    "at",
    "Ġcat",
    "he",
    "s.",
    "12",
    "<s>",
    "</s>",
]
MERGES = [("Ġ", "c"), ("a", "t"), ("Ġc", "at"), ("h", "e"), ("s", "."), ("1", "2")]
SPACED = ["<unk>", "<s>", "</s>", *[f"<0x{byte:02X}>" for byte in range(200)], *"▁Thecatsx.", "▁c", "at", "▁cat", "▁▁"]
SPACED_MERGES = [("▁", "c"), ("a", "t"), ("▁c", "at"), ("▁", "▁")]
PIECES = ["<pad>", "</s>", "<unk>", "<s>", "▁", "▁the", "▁cat", "<extra_id_0>", *"Thecatsx<>/."]
TEXTS = [
    "The cats. thé  CATS 鳥鳥 bobcats",
    " [SEP] <x> the</s>cat<|endoftext|> [MASK]<Y> ",
    "<extra_id_0> a<extra_id_1>  <pad> <y>cat [PAD]<mask>",
    "the\N{COMBINING ACUTE ACCENT} 1212 cat'S\n\n<|padding|>",
]
MODELS = {
    "bert": lambda **options: models.WordPiece({word: n for n, word in enumerate(WORDS)}, **options),
    "gpt2": lambda **options: models.BPE({piece: n for n, piece in enumerate(BYTES)}, MERGES, **options),
    "llama": lambda **options: models.BPE({piece: n for n, piece in enumerate(SPACED)}, SPACED_MERGES, **options),
    "t5": lambda **options: models.Unigram([(piece, -1.0) for piece in PIECES], **{"unk_id": 2} | options),
}
SIZES = {"bert": len(WORDS), "gpt2": len(BYTES), "llama": len(SPACED), "t5": len(PIECES)}
OPTIONS = {
    "bert": {"max_input_chars_per_word": 3},
    "gpt2": {"ignore_merges": True},
    "llama": {"byte_fallback": True},
    "t5": {"unk_id": 0},
}
# The types of model that come with each kind of vocabulary.
TYPES = {
    "bert": ["bert", "distilbert"],
    "gpt2": ["gpt2", "roberta", "gpt_neox", "qwen2", "qwen3", "llama", "mistral"],
    "llama": ["llama", "mistral"],
    "t5": ["t5"],
}
CLASSES = {
    "bert": ["BertTokenizer", "BertTokenizerFast", "DistilBertTokenizer", "ElectraTokenizer"],
    "gpt2": ["GPT2Tokenizer", "GPT2TokenizerFast", "RobertaTokenizer", "GPTNeoXTokenizer", "Qwen2Tokenizer"],
    "llama": ["LlamaTokenizer", "LlamaTokenizerFast"],
    "t5": ["T5Tokenizer", "XLMRobertaTokenizer"],
}
FLAGS = "do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "add_bos_token", "add_eos_token"
FLAGS += ("legacy",)
TRAITS = "lstrip", "rstrip", "single_word", "normalized"
NEW = ["<x>", "<y>", "cats", "cat", "[SEP]", "</s>", "[MASK]", "<|endoftext|>"]


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")


def drawn_files(family, draw):
    """Each setting is there or not, in each of the files that can hold it."""

    def some(entries, share=0.3):
        return {key: value for key, value in entries.items() if draw.random() < share}

    def token(traits=TRAITS, text=None):
        return {"content": text or draw.choice(NEW)} | some({trait: draw.random() < 0.5 for trait in traits}, 0.6)

    def roles(mark):
        names = [f"{role}_token" for role in ("bos", "eos", "sep", "cls", "pad", "mask", "image")]
        lists = {"additional_special_tokens": draw.sample(NEW, 2)}
        lists["extra_special_tokens"] = draw.choice([draw.sample(NEW, 2), {"audio": draw.choice(NEW)}, {}])
        return some({name: draw.choice([draw.choice(NEW), token() | mark]) for name in names} | lists, 0.2)

    def numbers():
        return enumerate(draw.sample(NEW, 3), SIZES[family] + draw.randrange(2))

    settings = some({flag: draw.random() < 0.5 for flag in FLAGS}) | roles({"__type": "AddedToken"})
    settings |= some({"extra_ids": draw.randrange(3), "tokenizer_class": draw.choice(CLASSES[family])}, 0.5)
    settings |= some({"added_tokens_decoder": {n: token((*TRAITS, "special"), text) for n, text in numbers()}})
    settings |= some({"split_special_tokens": True}, 0.15)
    files = some({"special_tokens_map.json": roles({}), "added_tokens.json": {text: n for n, text in numbers()}}, 0.5)
    model_type = draw.choice(TYPES[family])
    files |= {"config.json": {"model_type": model_type}, "tokenizer_config.json": settings}
    if family == "bert" and draw.random() < 0.3:
        return files | {"vocab.txt": "\n".join(WORDS)}
    if family == "gpt2" and model_type not in TYPES["llama"] and draw.random() < 0.4:
        merges = "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in MERGES)
        return files | {"vocab.json": {piece: n for n, piece in enumerate(BYTES)}, "merges.txt": merges}

    tokenizer = tokenizers.Tokenizer(MODELS[family](**some(OPTIONS[family])))
    parts = {
        "normalizer": draw.choice([normalizers.Lowercase(), normalizers.BertNormalizer(lowercase=False)]),
        "pre_tokenizer": draw.choice([pre_tokenizers.ByteLevel(), pre_tokenizers.Metaspace()]),
        "post_processor": processors.TemplateProcessing("x $A", special_tokens=[("x", 4)]),
    }
    for name, part in some(parts, 0.5).items():
        setattr(tokenizer, name, part)
    tokenizer.add_tokens([tokenizers.AddedToken(**token((*TRAITS, "special"))) for _ in range(draw.randrange(3))])
    if draw.random() < 0.3:
        tokenizer.enable_padding(length=40, pad_token="<y>")
        tokenizer.enable_truncation(3)
    settings |= some({"tokenizer_class": draw.choice(["PreTrainedTokenizerFast", "TokenizersBackend"])})
    return files | {"tokenizer.json": tokenizer.to_str()}


def imported(folder):
    checkpoint = checkpoint_of(folder)
    (folder / "imported.json").write_text(tokenizer_text(checkpoint, checkpoint.config()), encoding="utf-8")
    return read_tokenizer(folder / "imported.json")


@pytest.mark.parametrize("family", MODELS)
def test_any_mix_of_settings_gives_the_tokens_of_transformers(family, tmp_path):
    count, compared = 150, 0
    for seed in range(count):
        (folder := tmp_path / str(seed)).mkdir()
        write(folder, drawn_files(family, random.Random(seed)))
        theirs = transformers.AutoTokenizer.from_pretrained(folder)
        try:
            ours = imported(folder)
        except dia.InputError as error:
            assert "split_special_tokens = true" in str(error), folder
            continue
        assert [ours.encode(text).ids for text in TEXTS] == theirs(TEXTS).input_ids, folder
        compared += 1
    assert compared > 0.8 * count


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "TokenizersBackend"])
def test_dropout_is_off(name, tmp_path):
    tokenizer = tokenizers.Tokenizer(MODELS["gpt2"](dropout=0.9))
    files = {"config.json": {"model_type": "gpt2", "tokenizer_class": name}, "tokenizer.json": tokenizer.to_str()}
    write(tmp_path, files)
    assert imported(tmp_path).encode("at" * 20).tokens == ["at"] * 20


def test_a_special_token_that_is_split_in_the_text_still_marks_its_ends(tmp_path):
    source = saved(tmp_path / "bert", "BertModel")
    write(source, {"tokenizer_config.json": {"split_special_tokens": True, "cls_token": "<new>"}})
    dia.import_model(source, tmp_path / "out")
    assert dia.load_pretrained(tmp_path / "out").tokens("[SEP]") == ["<new>", *["[UNK]"] * 3, "[SEP]"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("tokenizer_class", "BertJapaneseTokenizer"),
        ("tokenizer_class", "GPT2Tokenizer"),
        ("auto_map", {"AutoTokenizer": ["custom.Tokenizer", None]}),
        ("fast_tokenizer_files", ["tokenizer.4.0.json"]),
        ("do_lower_case", "false"),
        ("cls_token", None),
    ],
)
def test_a_setting_that_cannot_be_reproduced_is_refused_by_name(key, value, tmp_path):
    tokenizer = tokenizers.Tokenizer(MODELS["bert"]()).to_str()
    write(tmp_path, {"config.json": {"model_type": "bert"}, "tokenizer.json": tokenizer})
    write(tmp_path, {"tokenizer_config.json": {key: value}})
    with pytest.raises(dia.InputError) as caught:
        imported(tmp_path)
    assert f"{key} = {json.dumps(value)}" in str(caught.value)
