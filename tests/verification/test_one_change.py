"""Change one thing in a correct folder. We may pass it only if transformers computes and tokenises as before."""

import json
import shutil
from random import Random

import pytest
import torch
import transformers
from folder_tools import load, rewrite
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from weightsmith import InputError, record_golden, verify

TEXTS = ["the cat", "  Two\nlines, 1234 caf\u00e9 <s>hello</s>", "\u4f60\u597d <x1>"]
CHAT = [{"role": "system", "content": "be brief"}, {"role": "user", "content": " hi "}]
TEMPLATE = "{% for m in messages %}<x1>{{ m.role }} {{ m.content }}{{ eos_token }}{% endfor %}"
VALUES = [None, True, False, 0, 1, 2, 4, 999, 0.5, "", "gelu", "left", "float16", "gemma", "<x2>", [], [1, 2], {}]
ADDED_KEYS = {
    "config.json": "sliding_window attention_chunk_size rope_theta rope_scaling torch_dtype is_causal max_length "
    "layer_types partial_rotary_factor transformers_weights is_encoder_decoder _name_or_path",
    "generation_config.json": "do_sample repetition_penalty min_new_tokens suppress_tokens forced_eos_token_id "
    "no_repeat_ngram_size num_beams",
    "tokenizer_config.json": "add_bos_token add_eos_token add_prefix_space split_special_tokens chat_template "
    "padding_side clean_up_tokenization_spaces do_lower_case",
}
ADDED_FILES = {
    "special_tokens_map.json": '{"eos_token": "<x2>"}',
    "added_tokens.json": '{"hello": 270}',
    "chat_template.json": '{"chat_template": "other"}',
    "additional_chat_templates/default.jinja": "other",
    "notes.txt": "a note",
}


def behaviour(folder):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        ids = tokenizer(TEXTS)["input_ids"]
        prompt = torch.tensor([ids[1]])
        torch.manual_seed(0)
        with torch.no_grad():
            computed = model(prompt).logits.tolist(), model.generate(prompt, max_new_tokens=6).tolist()
        chat = tokenizer.apply_chat_template(CHAT, tokenize=False)
        return ids, tokenizer.batch_decode(ids), tokenizer.eos_token_id, chat, model.dtype, computed
    except Exception as error:
        return repr(error)


@pytest.fixture(scope="module", params=["Llama", "Granite"])
def correct(request, tmp_path_factory):
    """One family with equations of our own, and one without."""
    folder = tmp_path_factory.mktemp("correct") / "source"
    pieces = ["<unk>", "<s>", "</s>", "<x1>", "<x2>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "th", "the"]
    core = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("t", "h"), ("th", "e")]))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    special = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{request.param}Config")(vocab_size=280, initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder, max_shard_size="20KB")
    before = behaviour(folder)
    assert not isinstance(before, str), before
    return folder, record_golden(folder, folder.parent / "golden", tokens=8).file, before


def change_a_key(folder, random):
    file = folder / random.choice([*ADDED_KEYS, "config.json", "tokenizer.json"])
    whole = level = json.loads(file.read_text())
    key = random.choice([*level, *ADDED_KEYS.get(file.name, "").split()])
    while isinstance(level.get(key), dict) and level[key] and random.random() < 0.8:
        level, key = level[key], random.choice(list(level[key]))
    level[key] = random.choice(VALUES)
    if random.random() < 0.2:
        del level[key]
    file.write_text(json.dumps(whole))
    return f"{file.name}: {key} = {level.get(key, 'absent')!r}"


def change_a_file(folder, random):
    name = random.choice([*sorted(path.name for path in folder.iterdir()), *ADDED_FILES])
    file, how = folder / name, random.choice(["remove", "mark", "cut"])
    if name in ADDED_FILES:
        file.parent.mkdir(exist_ok=True)
        file.write_text(ADDED_FILES[name])
    elif how == "remove":
        file.unlink()
    else:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes() if how == "mark" else file.read_bytes()[:-20])
    return f"{name}: {how}"


def change_a_tensor(folder, random):
    tensors = load(folder)
    name, file = random.choice(sorted(tensors)), random.choice(sorted(folder.glob("*.safetensors")))
    changed = tensors[name].clone()
    changed.view(-1).view(torch.int32)[random.randrange(changed.numel())] ^= 1 << random.randrange(32)
    if random.random() < 0.3:
        save_file(tensors | {name: changed}, file := folder / random.choice(["model.safetensors", "old.safetensors"]))
    else:
        rewrite(file, lambda held: held.update({name: changed}))
    return f"{name} in {file.name}"


@pytest.mark.filterwarnings("ignore")
def test_a_pass_means_that_transformers_behaves_as_before(correct, tmp_path, request):
    (source, golden, before), passed = correct, 0
    seeds = range(request.config.getoption("--changes"))
    for seed in seeds:
        random, folder = Random(seed), shutil.copytree(source, tmp_path / str(seed))
        change = random.choice([change_a_key, change_a_key, change_a_key, change_a_file, change_a_tensor])(
            folder, random
        )
        try:
            verdict = verify(folder, golden=golden).verdict
        except InputError:
            verdict = "refused"
        if verdict == "pass":
            passed += 1
            assert behaviour(folder) == before, f"seed {seed}: {change}"
        shutil.rmtree(folder)
    assert len(seeds) / 20 < passed < len(seeds) / 2
