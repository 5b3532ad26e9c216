"""Each golden is of the research example, or of a variant, and is held to a port that transformers agrees with."""

import runpy
from collections import namedtuple
from dataclasses import make_dataclass

import pytest
import torch
from folder_tools import GOLDEN, rewrite, snapshot
from safetensors.torch import load_file, save_file
from torch import nn

from weightsmith import InputError, convert, record_module, verify

EXAMPLE = GOLDEN.parent / "examples/research"
Net = runpy.run_path(str(EXAMPLE / "model.py"))["Net"]
TOKENS = torch.randperm(200, generator=torch.Generator().manual_seed(0))[:48].view(2, 24)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "golden.safetensors"


@pytest.fixture
def port(net, tmp_path):
    torch.save(net.state_dict(), tmp_path / "net.pt")
    return convert(
        tmp_path / "net.pt", tmp_path / "port", recipe=EXAMPLE / "recipe.yaml", config=EXAMPLE / "config.json"
    ).out


def assert_judges(port, file):
    assert verify(port, golden=file).verdict == "pass"
    (port / "weightsmith.json").unlink()
    name = "model.layers.1.self_attn.o_proj.weight"
    rewrite(port / "model.safetensors", lambda t: t.update({name: t[name].T.contiguous()}))
    report = verify(port, golden=file)
    assert (report.verdict, report.first_divergence[0]) == ("fail", 1)


class Wrapped(nn.Module):
    """The same model in another style: `step(block, carried)` is a layer, between `start` and `end`."""

    class Layer(nn.Module):
        def __init__(self, block, step):
            super().__init__()
            self.block, self.step = block, step

        def forward(self, carried):
            return self.step(self.block, carried)

    def __init__(self, net, step, start=lambda x: x, end=lambda x: x):
        super().__init__()
        self.tok, self.head, self.start, self.end = net.tok, nn.Sequential(net.norm, net.out), start, end
        self.h = nn.ModuleDict({str(i): self.Layer(block, step) for i, block in enumerate(net.blocks)})

    def forward(self, words):
        carried = self.start(self.tok(words))
        for layer in self.h.values():
            carried = layer(carried)
        return self.head(self.end(carried))


def turned(x):
    return x.transpose(0, 1)


def positions_first(net):
    return Wrapped(net, lambda block, x: turned(block(turned(x))), turned, turned)


def residual_apart(net):
    return Wrapped(net, lambda block, x: (block(sum(x)) - sum(x), sum(x)), lambda x: (x, 0), sum)


def test_the_states_are_those_of_transformers(net, port, file):
    from transformers import AutoModelForCausalLM

    done = record_module(net, file, TOKENS)
    assert (done.tokens, done.warnings, done.size) == (48, (), file.stat().st_size)
    theirs, ours = AutoModelForCausalLM.from_pretrained(port)(TOKENS, output_hidden_states=True), load_file(file)
    assert ours.keys() == {"input_ids", "logits", "hidden.0", "hidden.1", "hidden.2"}
    for name, expected in (("logits", theirs.logits), ("hidden.1", theirs.hidden_states[2])):
        torch.testing.assert_close(ours[name], expected)
    assert_judges(port, file)


STYLES = {
    "in place": (lambda net: Wrapped(net, lambda block, x: x.copy_(block(x))), TOKENS, {}),
    "tuples": (
        lambda net: Wrapped(net, lambda block, x: (block(x[0]), None, torch.ones(2)), lambda x: [x], lambda x: x[0]),
        TOKENS,
        {"layers": "h"},
    ),
    "positions first, one sequence": (positions_first, TOKENS[:1], {}),
    "positions first": (positions_first, TOKENS, {"state": turned}),
    "residual apart": (residual_apart, TOKENS, {"state": sum}),
    "float64": (lambda net: net.double(), TOKENS, {}),
    "a loss": (lambda net: net, TOKENS, {"call": lambda m, input_ids: m(input_ids, input_ids)}),
    "logprobs": (lambda net: net, TOKENS, {"call": lambda m, input_ids: {"logprobs": m(input_ids)[0].log_softmax(-1)}}),
    "no batch axis": (lambda net: net, TOKENS[0], {"call": lambda m, input_ids: m(input_ids[None])[0][0]}),
}


@pytest.mark.parametrize("style", STYLES)
def test_styles_of_research_code(net, port, file, style):
    make, tokens, options = STYLES[style]
    assert record_module(make(net), file, tokens, **options).warnings == ()
    assert_judges(port, file)


@pytest.mark.parametrize("kind", [dict, namedtuple("Out", "loss logits"), make_dataclass("Out", ["loss", "logits"])])
def test_outputs_with_names(net, file, kind):
    record_module(net, file, TOKENS, call=lambda m, input_ids: kind(loss=torch.tensor(1.0), logits=m(input_ids)[0]))
    torch.testing.assert_close(load_file(file)["logits"], net.eval()(TOKENS)[0])


@pytest.mark.parametrize("last", [-1, slice(-1, None)])
def test_logits_of_the_last_position(net, port, file, last):
    with pytest.warns(UserWarning, match="taken to be the last"):
        record_module(net, file, TOKENS, call=lambda m, input_ids: m(input_ids)[0][:, last])
    assert_judges(port, file)


def test_another_kind_of_model_with_several_inputs(tmp_path, file):
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
    model = BertForSequenceClassification(BertConfig(**sizes, vocab_size=200, initializer_range=0.3))
    model.save_pretrained(tmp_path / "bert")
    mask = (torch.arange(24) < torch.tensor([[24], [15]])).long()
    assert record_module(model, file, {"input_ids": TOKENS, "attention_mask": mask}).warnings == ()
    assert load_file(file)["logits"].shape == (2, 2) and verify(tmp_path / "bert", golden=file).verdict == "pass"
    rewrite(tmp_path / "bert/model.safetensors", lambda t: t["bert.encoder.layer.1.output.dense.weight"].neg_())
    assert verify(tmp_path / "bert", golden=file).first_divergence[0] == 1


def autocast(module, input_ids):
    with torch.autocast("cpu", torch.bfloat16):
        return 1.0001 * module(input_ids)[0].float()


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("call", [None, autocast])
def test_16_bit_arithmetic_is_declared(net, port, file, call):
    with pytest.warns(UserWarning, match="computes in bfloat16"):
        record_module(net if call else net.bfloat16(), file, TOKENS, call=call)
    assert net.out.weight.dtype == (torch.float32 if call else torch.bfloat16)
    assert_judges(port, file)


@pytest.mark.parametrize("fails", [False, True])
def test_the_module_is_left_as_it_was(net, file, fails):
    def call(module, input_ids):
        module.calls += 1
        module.table = module.cached = torch.rand(3)
        return module(input_ids.add_(1000 * fails).clamp_(min=5))

    net.register_buffer("calls", torch.zeros(()))
    net.register_buffer("table", None)
    net.blocks[1].eval()
    modes, random, tokens = [each.training for each in net.modules()], torch.get_rng_state(), TOKENS.clone()
    if fails:
        with pytest.raises(InputError, match="Net failed on input_ids: IndexError"):
            record_module(net, file, tokens, call=call)
    else:
        record_module(net, file, tokens, call=call)
    assert [each.training for each in net.modules()] == modes and torch.get_rng_state().equal(random)
    assert (net.calls, net.table, hasattr(net, "cached"), file.exists()) == (0, None, False, not fails)
    assert tokens.equal(TOKENS) and not any(each._forward_hooks for each in net.modules())


def test_a_layer_that_is_called_twice(net, file):
    net.blocks[2] = net.blocks[1]
    record_module(net, file, TOKENS, layers=[net.blocks[0], *[net.blocks[1]] * 2])
    assert not load_file(file)["hidden.1"].equal(load_file(file)["hidden.2"])


def test_axes_that_the_shape_cannot_tell_apart(net, file):
    with pytest.warns(UserWarning, match="cannot confirm"):
        record_module(net, file, TOKENS[:, :2])


def with_a_tower(net):
    net.tower = nn.ModuleList([nn.Sequential(nn.Linear(2, 2))])
    return net


def logits(change):
    return {"call": lambda module, input_ids: change(module(input_ids)[0])}


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda net: net.state_dict(), {}, "expected a torch.nn.Module"),
        (with_a_tower, {}, r"several lists of layers \(blocks, tower\)"),
        (with_a_tower, {"layers": "tower"}, "these were: none"),
        (lambda net: net.tok, {}, "no list of layers"),
        (positions_first, {}, r"state=lambda output: output.transpose\(0, 1\)"),
        (residual_apart, {}, "several tensors of"),
        (None, {"layers": "layers"}, "has no 'layers'. Its lists of layers: 'blocks'"),
        (None, {"layers": "norm"}, "own submodules"),
        (None, {"layers": [nn.Identity()]}, "own submodules"),
        (None, {"state": lambda output: None}, "no tensor of floats"),
        (None, {"inputs": torch.ones(2, 3)}, "expected a tensor of token ids"),
        (None, {"inputs": {"input_ids": TOKENS, "attention_mask": TOKENS}}, "Say which is which"),
        (None, {"inputs": TOKENS * 0}, "two different tokens"),
        (None, logits(lambda x: (x, x)), "several tensors without names"),
        (None, logits(torch.sum), "other than a loss"),
        (None, logits(turned), "must come first"),
        (None, logits(lambda x: x.flatten(0, 1)), r"view\(2, 24, -1\)"),
        (None, logits(lambda x: {"hidden.0": x}), "name of an input or a state"),
        (None, logits(torch.log), "NaN"),
        (None, logits(nn.functional.dropout), "differ, first at logits"),
    ],
)
def test_what_is_unclear_is_refused(net, file, make, options, message):
    with pytest.raises(InputError, match=message):
        record_module(make(net) if make else net, file, **{"inputs": TOKENS, **options})
    assert not file.exists()


def test_only_a_golden_of_ours_is_replaced(net, port, file, tmp_path):
    save_file({"input_ids": TOKENS}, tmp_path / "engine.safetensors", {"oracle": "an engine"})
    before = snapshot(tmp_path)
    for other in (port, port / "model.safetensors", tmp_path / "net.pt", tmp_path / "engine.safetensors"):
        with pytest.raises(InputError, match="not replaced"):
            record_module(net, other, TOKENS)
    assert snapshot(tmp_path) == before
    record_module(net, file, TOKENS)
    record_module(net, file, TOKENS, layers=[])
    assert load_file(file).keys() == {"input_ids", "logits"}
