"""Each quantiser as a user would call it: (source, out, calibration ids, settings) -> a folder."""

import torch
import transformers

TOWERS = ["lm_head", "embed_out", "re:.*visual.*", "re:.*vision_tower.*", "re:.*multi_modal_projector.*"]
ROUTERS = ["re:.*mlp.gate$", "re:.*block_sparse_moe.gate$"]


def multiply_in_float32():
    """A CPU without bfloat16 units is seven times faster so. The result is rounded once, as on a GPU."""
    linear = torch.nn.functional.linear

    def widened(x, weight, bias=None):
        return linear(x.float(), weight.float(), None if bias is None else bias.float()).to(x.dtype)

    torch.nn.functional.linear = widened


def load(folder, **options):
    config = transformers.AutoConfig.from_pretrained(folder)
    return getattr(transformers, config.architectures[0]).from_pretrained(folder, **options)


def tokenizer_of(source):
    return transformers.AutoTokenizer.from_pretrained(source) if (source / "tokenizer.json").exists() else None


def save_tokenizer(source, out):
    if tokenizer := tokenizer_of(source):
        tokenizer.save_pretrained(out)


def stand_in_tokenizer():
    """The libraries ask for one even when they are given token ids."""
    from tokenizers import Tokenizer, models

    inner = Tokenizer(models.WordLevel({"<pad>": 0, "<s>": 1, "</s>": 2}, unk_token="<pad>"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="<pad>", eos_token="</s>")


def llm_compressor(source, out, ids, scheme, *, gptq=None, awq=None, smooth=None, cache=None, **weights):
    """`gptq`, `awq` and `smooth` are those modifiers' arguments; `weights` overrides the preset scheme."""
    from compressed_tensors.quantization import preset_name_to_scheme
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform import AWQModifier, SmoothQuantModifier
    from llmcompressor.pipelines.cache import IntermediatesCache

    IntermediatesCache.pin_memory = lambda *_: None  # AWQ pins memory, which needs an accelerator
    group = preset_name_to_scheme(scheme, ["Linear"]).model_dump()
    group["weights"] |= weights
    common = {"config_groups": {"group_0": group}, "ignore": TOWERS + ROUTERS, "kv_cache_scheme": cache}
    recipe = []
    if smooth is not None:
        recipe.append(SmoothQuantModifier(**smooth))
    if awq is not None:
        recipe.append(AWQModifier(**awq))
    recipe.append(QuantizationModifier(**common) if gptq is None else GPTQModifier(**common, **gptq))
    static = group["input_activations"] and group["input_activations"]["dynamic"] is not True
    calibrated = static or any(step is not None for step in (gptq, awq, smooth, cache))
    rows = [{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in ids]
    data = {"dataset": torch.utils.data.DataLoader(rows, batch_size=len(rows))} if calibrated else {}
    model = load(source)
    oneshot(model=model, processor=stand_in_tokenizer(), recipe=recipe, **data)
    model.save_pretrained(out, save_compressed=True)
    save_tokenizer(source, out)


def bitsandbytes(source, out, ids, **settings):
    config = transformers.BitsAndBytesConfig(**settings)
    load(source, quantization_config=config, device_map="cpu").save_pretrained(out)
    save_tokenizer(source, out)


def auto_round(source, out, ids, form, **settings):
    from auto_round import AutoRound

    tuner = AutoRound(
        load(source),
        tokenizer=tokenizer_of(source) or stand_in_tokenizer(),
        dataset=list(ids.split(1)),
        nsamples=len(ids),
        seqlen=ids.shape[1],
        batch_size=2,
        device_map="cpu",
        enable_torch_compile=False,
        **settings,
    )
    work = out.with_name(out.name + ".work")
    tuner.quantize_and_save(str(work), format=form)
    # It picks a subfolder's name itself.
    next(work.rglob("config.json")).parent.rename(out)
    if work.exists():
        work.rmdir()
    if not tokenizer_of(source):
        for path in out.glob("tokenizer*"):
            path.unlink()


def modelopt(source, out, ids, preset):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    model = mtq.quantize(load(source), getattr(mtq, preset), lambda model: model(ids))
    with torch.inference_mode():
        export_hf_checkpoint(model, export_dir=out)
    save_tokenizer(source, out)
