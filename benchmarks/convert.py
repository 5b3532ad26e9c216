"""Conversion beside `cp -r` and two scripts, on synth checkpoints of realistic widths. Needs 20 GB under TMPDIR.

Usage: convert.py [PART ...]; with no parts, all. `wide` is skipped with fewer than 16 cores, and needs 35 GB.
"""

import json
import math
import os
import statistics
import sys
from functools import partial

from harness import QUICK, WEIGHTSMITH, compare, evict, judge, measure, reading, remove, report, scratch, size_of, synth

LLAMA = {  # The geometry of TinyLlama 1.1B.
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "rms_norm_eps": 1e-5,
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}
LLAMA_GGUF = LLAMA | {"vocab_size": 49152, "max_position_embeddings": 2048}
LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
STEP = {
    "architectures": ["Step3p5ForCausalLM"],
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 3,
    "num_attention_heads": 32,
    "num_attention_groups": 8,
    "head_dim": 128,
    "layer_types": ["full_attention"] * 3,
    "use_head_wise_attn_gate": True,
    "moe_layers_enum": "1,2",
    "moe_num_experts": 288,
    "moe_intermediate_size": 512,
    "share_expert_dim": 512,
}
ALICE = {"architectures": ["AliceAIForCausalLM"], "vocab_size": 32000, "num_hidden_layers": 3, "num_experts": 200}
MIMO = {
    "architectures": ["MiMoForCausalLM"],
    "vocab_size": 151680,
    "intermediate_size": 11008,
    "num_hidden_layers": 4,
    "num_key_value_heads": 8,
}
PLAMO = {
    "architectures": ["Plamo2ForCausalLM"],
    "vocab_size": 100032,
    "intermediate_size": 16384,
    "num_hidden_layers": 6,
}
DEEPSEEK = {  # The defaults of its config class are the released model's sizes.
    "architectures": ["DeepseekV3ForCausalLM"],
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
    "quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
}
ITEM_BYTES = {"F8_E4M3": 1, "BF16": 2, "F32": 4}

SCRIPT = """
import sys, os, torch
from safetensors.torch import load_file, save_file
tensors = load_file(sys.argv[1] + "/model.safetensors")
for fused, parts in (("qkv_proj", ["q_proj", "k_proj", "v_proj"]), ("gate_up_proj", ["gate_proj", "up_proj"])):
    for name in [name for name in tensors if f".{parts[0]}." in name]:
        tensors[name.replace(parts[0], fused)] = torch.cat([tensors.pop(name.replace(parts[0], p)) for p in parts])
os.mkdir(sys.argv[2])
save_file(tensors, sys.argv[2] + "/model.safetensors")
"""
TRANSFORMERS = """
import sys, transformers
transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])
"""
# It knows tokenizers by a hash, so it is told the rules of the made-up one.
OFFICIAL = """
import runpy, sys
root = sys.argv.pop(1)
sys.path[:0] = [root, root + "/gguf-py"]
from conversion.base import TextModel
TextModel.get_vocab_base_pre = lambda self, tokenizer: "llama-bpe"
runpy.run_path(root + "/convert_hf_to_gguf.py", run_name="__main__")
"""


def settle(source, out, recopy):
    """Gives every run the same start: the source cached, and a whole output's memory just freed.

    A virtual machine may hand idle memory back to its host, and getting it again can take longer than the copy.
    Where the run before was a copy too, its output serves, and `recopy` would only keep the disk busy.
    """
    measure(reading(source))
    if recopy or not out.exists():
        remove(out)
        measure(["cp", "-r", source, out])
    remove(out)


def beside_copy(root, title, source, variants, repeats=5, peers=()):
    """`variants` maps a label to (options, the most that its ratio to `cp -r` may be, the most MiB)."""
    print(f"{title}, {size_of(source) / 1e9:.1f} GB")
    out = root / "out"
    commands = {"cp -r": ["cp", "-r", source, out]}
    commands |= {label: [*WEIGHTSMITH, "convert", source, out, *options] for label, (options, *_) in variants.items()}
    commands |= {label: [sys.executable, "-c", code, source, out] for label, code in peers}
    results = compare(commands, repeats, before=lambda label: settle(source, out, recopy=bool(peers)))
    for label, (_, most, mebibytes) in variants.items():
        judge(f"{label} / cp -r", results[label].seconds / results["cp -r"].seconds, most)
        judge(f"{label}, memory", results[label].mebibytes, mebibytes, "MiB")
    remove(source)
    remove(out)
    return results


def llama(root):
    variants = {"convert": ([], 1.25, 200), "convert --tp 4": (["--tp", "4"], 2, 200)}
    peers = [("load_file/cat/save_file", SCRIPT), ("transformers", TRANSFORMERS)]
    results = beside_copy(root, "Llama", synth(LLAMA, root / "source"), variants, peers=peers)
    for (label, _), most in zip(peers, (0.25, 0.2), strict=True):
        judge(f"convert / {label}", results["convert"].seconds / results[label].seconds, most)


def gguf(root):
    """The official converter is timed too where LLAMACPP_SOURCE names a copy of llama.cpp's source."""
    source = synth(LLAMA_GGUF, root / "source")
    add_tokenizer(source, LLAMA_GGUF["vocab_size"])
    print(f"Llama to GGUF, {size_of(source) / 1e9:.1f} GB")
    out = root / "out"
    ours = [*WEIGHTSMITH, "convert", source, out / "model.gguf"]
    commands = {
        "cp -r": ["cp", "-r", source, out],
        "convert": ours,
        "convert --quantize": [*ours, "--quantize", "q8_0"],
    }
    results = compare(commands, 5, before=lambda label: settle(source, out, recopy=True))
    for label, most in (("convert", 1.5), ("convert --quantize", 4)):
        judge(f"{label} / cp -r", results[label].seconds / results["cp -r"].seconds, most)
        judge(f"{label}, memory", results[label].mebibytes, 250, "MiB")
    if converter := os.environ.get("LLAMACPP_SOURCE"):
        official = [sys.executable, "-c", OFFICIAL, converter, source, "--outfile", out / "model.gguf", "--outtype"]

        def before(label):
            settle(source, out, recopy=True)
            out.mkdir()

        peers = compare({f"official, {kind}": [*official, kind] for kind in ("bf16", "q8_0")}, 3, before)
        for label, peer in zip(("convert", "convert --quantize"), peers, strict=True):
            report(f"{label} / {peer}", results[label].seconds / peers[peer].seconds)
    remove(source)
    remove(out)


def add_tokenizer(folder, size):
    """Byte-level BPE with Llama 3's rules, and a made-up vocabulary of this size."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens, merges = list(letters), []
    while len(tokens) < size - 2:
        merges.append((tokens[len(merges) // 64], letters[len(merges) % 64]))
        tokens.append("".join(merges[-1]))
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, merges, ignore_merges=True))
    split = pre_tokenizers.Split(Regex(LLAMA_3_SPLIT), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    special = {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"}
    tokenizer.add_special_tokens(list(special.values()))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(special | {"tokenizer_class": "PreTrainedTokenizerFast"}))


def cold(root):
    source, out = synth(LLAMA, root / "source"), root / "out"
    print("Llama, read from disk")

    def before(label):
        settle(source, out, recopy=True)
        evict(source)

    results = compare(
        {"cp -r": ["cp", "-r", source, out], "convert": [*WEIGHTSMITH, "convert", source, out]}, 5, before
    )
    report("convert / cp -r", results["convert"].seconds / results["cp -r"].seconds)
    remove(source)
    remove(out)


def cast(root):
    source = synth(LLAMA | {"dtype": "float32"}, root / "source")
    beside_copy(root, "Llama in float32", source, {"convert --dtype bfloat16": (["--dtype", "bfloat16"], 2, 600)})


def family(title, config, form, most, root):
    beside_copy(root, title, synth(config, root / "source", *form), {"convert": ([], most, 200)})


def wide(root):
    if os.cpu_count() < 16:
        print("Llama 8B: skipped, as it needs 16 cores")
        return
    config = LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
    source = synth(config | {"num_key_value_heads": 8}, root / "source")
    beside_copy(root, f"Llama 8B on {os.cpu_count()} cores", source, {"convert": ([], 0.5, 200)}, repeats=3)


def sparse_file(path, tensors):
    """Zeros in a file with holes: as large as need be, at no cost in disk. `tensors` gives each dtype and shape."""
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        size = ITEM_BYTES[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + size]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)


def sparse_checkpoint(folder, tensors, config, shards=1):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        sparse_file(folder / "model.safetensors", tensors)
        return folder
    names, index = list(tensors), {}
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:06}.safetensors"
        own = names[shard * len(names) // shards : (shard + 1) * len(names) // shards]
        sparse_file(folder / file, {name: tensors[name] for name in own})
        index |= dict.fromkeys(own, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    return folder


def convert_once(root, source, *options):
    found = measure([*WEIGHTSMITH, "convert", source, root / "out", *options])
    remove(root / "out")
    return found


def depth(root):
    print("Memory with ten times the layers")
    for layers in (22, 220):
        source = synth(LLAMA | {"num_hidden_layers": layers, "intermediate_size": 512}, root / "source")
        print(f"  {layers} layers, {size_of(source) / 1e9:.1f} GB: {convert_once(root, source)}")
    remove(source)


def memory(root):
    print("Memory with one tensor of 4 GB")
    source = sparse_checkpoint(root / "source", {"w": ("BF16", [50_000, 40_000])}, {})
    for ops, most in [("", 200), ("scale: 2, cast: float16", 600)]:
        rule = f"{{from: w, shape: [50000, 40000], ops: [{ops}]}}"
        (root / "recipe.yaml").write_text(f"{{format: 1, from: hf, to: other, rules: [{rule}]}}")
        found = convert_once(root, source, "--recipe", root / "recipe.yaml")
        judge(f"{ops or 'a move'} ({found.seconds:.1f} s)", found.mebibytes, most, "MiB")
    remove(source)


def transposing(root, side=45_000):
    """One tensor of `side` squared elements. It has no holes, as `cp` would skip those."""
    source, out, recipe = root / "source", root / "out", root / "recipe.yaml"
    source.mkdir()
    (source / "config.json").write_text("{}")
    size, block, header_bytes = 2 * side * side, os.urandom(1 << 24), 1000
    with (source / "model.safetensors").open("wb") as file:
        file.write(header_bytes.to_bytes(8, "little") + bytes(header_bytes))
        file.writelines(block[: size - done] for done in range(0, size, len(block)))
    os.sync()
    tall, experts = [side * 40, side // 40], [125, side * 2 // 25, side // 10]
    for title, shape in {"square": [side, side], "tall": tall, "wide": tall[::-1], "experts": experts}.items():
        print(f"Transposing {size / 1e9:.1f} GB, {title}: {shape}")
        header = json.dumps({"w": {"dtype": "BF16", "shape": shape, "data_offsets": [0, size]}})
        with (source / "model.safetensors").open("r+b") as file:
            file.seek(8)
            file.write(header.ljust(header_bytes).encode())
        pattern = "a b -> b a" if len(shape) == 2 else "e a b -> e b a"
        rule = f"{{from: w, shape: {shape}, ops: [rearrange: {pattern}]}}"
        recipe.write_text(f"{{format: 1, from: hf, to: other, rules: [{rule}]}}")
        ours = [*WEIGHTSMITH, "convert", source, out, "--recipe", recipe]
        commands = {"cp -r": ["cp", "-r", source, out], "convert": ours}
        results = compare(commands, 3, before=lambda label: settle(source, out, recopy=False))
        judge(f"{title} / cp -r", results["convert"].seconds / results["cp -r"].seconds, 4)
        judge(f"{title}, memory", results["convert"].mebibytes, 200, "MiB")
    remove(source)
    remove(out)


def planning(root):
    print("Planning, whole process")
    tiny = {"hidden_size": 8, "intermediate_size": 8, "moe_intermediate_size": 8, "vocab_size": 64}
    tiny |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8}
    for count in (100_000,) if QUICK else (100_000, 200_000):
        for kind, config in [
            (
                "experts",
                {"architectures": ["Qwen3MoeForCausalLM"], "num_experts": 512, "num_hidden_layers": count // 1530},
            ),
            ("layers", {"architectures": ["LlamaForCausalLM"], "num_hidden_layers": count // 9 + 1}),
        ]:
            found = measure([*WEIGHTSMITH, "convert", synth(tiny | config, root / "source"), "--dry-run"])
            judge(f"{count} tensors, by {kind}", found.seconds, count // 20_000, "s")
            judge(f"{count} tensors, by {kind}", found.mebibytes, count // 200, "MiB")
    remove(root / "source")


def deepseek_tensors():
    """DeepSeek-V3 as released: 61 layers and a draft, with 91,991 tensors."""
    hidden, vocabulary = 7168, 129280

    def mlp(name, width):
        shapes = {"gate": [width, hidden], "up": [width, hidden], "down": [hidden, width]}
        return {f"{name}.{part}_proj": shape for part, shape in shapes.items()}

    attention = {"q_a_proj": [1536, hidden], "q_b_proj": [24576, 1536], "kv_a_proj_with_mqa": [576, hidden]}
    attention |= {"kv_b_proj": [32768, 512], "o_proj": [hidden, 16384]}
    norms = {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
    norms |= {"self_attn.q_a_layernorm": [1536], "self_attn.kv_a_layernorm": [512]}
    draft = {"enorm": [hidden], "hnorm": [hidden], "eh_proj": [hidden, 2 * hidden], "shared_head.norm": [hidden]}
    draft |= {"embed_tokens": [vocabulary, hidden], "shared_head.head": [vocabulary, hidden]}
    experts = mlp("mlp.shared_experts", 2048)
    for expert in range(256):
        experts |= mlp(f"mlp.experts.{expert}", 2048)
    ends = {"model.embed_tokens": [vocabulary, hidden], "model.norm": [hidden], "lm_head": [vocabulary, hidden]}
    tensors = {f"{name}.weight": ("BF16", shape) for name, shape in ends.items()}
    for layer in range(62):
        prefix, dense = f"model.layers.{layer}", layer < 3
        plain = norms | ({} if dense else {"mlp.gate": [256, hidden]}) | (draft if layer == 61 else {})
        tensors |= {f"{prefix}.{name}.weight": ("BF16", shape) for name, shape in plain.items()}
        if not dense:
            tensors[f"{prefix}.mlp.gate.e_score_correction_bias"] = ("F32", [256])
        coded = {f"self_attn.{name}": shape for name, shape in attention.items()}
        for name, shape in (coded | (mlp("mlp", 18432) if dense else experts)).items():
            tensors[f"{prefix}.{name}.weight"] = ("F8_E4M3", shape)
            tensors[f"{prefix}.{name}.weight_scale_inv"] = ("F32", [-(-size // 128) for size in shape])
    return tensors


def deepseek(root):
    tensors = deepseek_tensors()
    source = sparse_checkpoint(root / "source", tensors, DEEPSEEK, shards=163)
    print(f"Planning DeepSeek-V3 in FP8, {len(tensors)} tensors, whole process")
    for options in (["--tp", "8"], ["--tp", "8", "--ep"], ["--tp", "8", "--to", "vllm-mtp"]):
        found = measure([*WEIGHTSMITH, "convert", source, "--dry-run", *options])
        judge(" ".join(options), found.seconds, 5, "s")
        judge(" ".join(options), found.mebibytes, 500, "MiB")
    remove(source)


def startup(root):
    print("Start-up")
    judge("--help", statistics.median(measure([*WEIGHTSMITH, "--help"]).seconds for _ in range(5)), 0.3, "s")


FAMILIES = {
    "plamo": ("PLaMo 2", PLAMO, [], 2),
    "mimo": ("MiMo", MIMO, [], 1.5),
    "step": ("Step-3.5, packed", STEP, [], 1.5),
    "step-per-expert": ("Step-3.5, per expert", STEP, ["--form", "per_expert"], 1.5),
    "alice": ("AliceAI, packed", ALICE, [], 1.5),
    "alice-per-expert": ("AliceAI, per expert", ALICE, ["--form", "per_expert"], 1.5),
}
PARTS = {part.__name__: part for part in (startup, llama, gguf, cold, cast)}
PARTS |= {name: partial(family, *facts) for name, facts in FAMILIES.items()}
PARTS |= {part.__name__: part for part in (transposing, depth, memory, planning, deepseek, wide)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"unknown part {', '.join(sorted(unknown))}: choose from {', '.join(PARTS)}")
    with scratch() as root:
        for name in sys.argv[1:] or PARTS:
            PARTS[name](root)
