"""Decoding with a cache, against running the whole sequence again for each token."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import dslc
from dslc import pipeline
from dslc.backends import get_backend
from dslc.driver.generation import CAPACITY, Generator
from dslc.driver.opening import open_source
from dslc.ir.primitives.contract import Contract
from dslc.ir.primitives.scan import Scan
from dslc.sizes import fix, value_of
from dslc_runtime.cpu.cache import code_cache
from dslc_runtime.errors import DslcError
from tests.training.support import REFERENCE, TESTDATA, command, load, save, word_tokenizer

VOCABULARY, WIDTH = 11, 8
LLAMA = {"kind": "attention", "num_heads": 4, "num_kv_heads": 2, "causal": True, "rope_theta": 100}
MIXERS = {
    "rotary": [LLAMA, {"kind": "rms_norm"}, LLAMA],
    "multihead": [{"kind": "multihead_attention", "num_heads": 2, "causal": True}],
    "padded": [{**LLAMA, "padding_mask": "tokens"}],
    "encoder": [
        {"kind": "transformer_encoder", "num_heads": 2, "dim_feedforward": 6, "causal": True}
    ],
    "lstm": [{"kind": "lstm", "hidden_size": 5, "num_layers": 2}],
    "mamba": [{"kind": "mamba", "d_state": 3}, LLAMA],
    "running sum": [{"kind": "formula", "formula": "cumsum(embed, 1)"}],
}


def language_model(mixers, length="length"):
    embed = {
        "name": "embed",
        "kind": "embedding",
        "num_embeddings": VOCABULARY,
        "embedding_dim": WIDTH,
    }
    return {
        "schema_version": 1,
        "model": {"name": "m", "batch": 1},
        "inputs": [{"name": "tokens", "shape": ["batch", length], "dtype": "int64"}],
        "layers": [embed, *mixers, {"name": "out", "kind": "linear", "out_features": VOCABULARY}],
    }


def formula(text, name=None):
    return {"kind": "formula", "formula": text} | ({"name": name} if name else {})


def shifted(layer, places):
    """Later by so many places, after copies of the first token's embedding."""
    return (
        [
            formula("embed[:, :1]", "first"),
            {"name": "later", "kind": "concat", "inputs": ["first"] * places + [layer], "dim": 1},
            formula("later[:, :length] + embed"),
        ]
        if places
        else []
    )


def random_tokens(count):
    return np.random.default_rng(count).integers(1, VOCABULARY, count).tolist()


@pytest.mark.parametrize("mixer", MIXERS)
@pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def test_each_step_gives_the_logits_of_the_whole_sequence(mixer, backend):
    spec = language_model(MIXERS[mixer])
    generator = Generator(open_source(spec), get_backend(backend, 1), capacity=80)
    for prompt_length in (70, 2):  # in two pieces, and then over what that left in the cache
        tokens = random_tokens(prompt_length + 4)
        found = [generator.start(tokens[:prompt_length])]
        found += [generator.read([token]) for token in tokens[prompt_length:]]
        expected = load(spec).predict(np.array([tokens]))[0, prompt_length - 1 :]
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_an_onnx_model_that_merges_time_with_heads_is_decoded_too(tmp_path):
    spec, path = language_model(MIXERS["rotary"], length=6), tmp_path / "m.onnx"
    command("--export", save(spec, tmp_path), "--out", path).succeeded()
    generator, tokens = Generator(open_source(path), get_backend("reference"), 6), random_tokens(6)
    found = [generator.start(tokens[:1]), *(generator.read([token]) for token in tokens[1:])]
    np.testing.assert_allclose(found, load(spec).predict(np.array([tokens]))[0], atol=2e-5)


def test_a_new_token_compiles_nothing_and_multiplies_one_row():
    spec = language_model(MIXERS["rotary"])
    generator = Generator(open_source(spec), get_backend("cpu", 1), capacity=64)
    tokens = generator.generate([1], 20)
    next(tokens)
    compiled = code_cache().compiled
    assert len(list(tokens)) == 19
    assert code_cache().compiled == compiled
    products = [x for x in generator.programs.decode.nodes if isinstance(x.op, Contract)]
    largest = max(value_of(x.size, {CAPACITY: 64}) for x in products)
    assert largest == LLAMA["num_heads"] * 64  # a row of scores for each head


def by_predict(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model.predict(np.array([tokens]))[0, -1].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("mixer", ["rotary", pytest.param("mamba", marks=pytest.mark.slow)])
def test_prompts_of_all_lengths_share_two_programs(mixer, compiled):
    spec = language_model(MIXERS[mixer])
    model, reference = dslc.load(spec, threads=1), load(spec)
    for length in (5, 1, 2, 17, 64, 131, 3):
        prompt = random_tokens(length)
        assert model.generate(prompt, 3) == by_predict(reference, prompt, 3)
    assert len(compiled) == 2


def test_a_pass_that_needs_the_capacity_gets_it(monkeypatch):
    compile_graph = pipeline.compile_graph

    def on_numbers(graph, target):
        fix(each for each in graph.symbols if len(graph.symbols) == 2 and each.name == CAPACITY)
        return compile_graph(graph, target)

    monkeypatch.setattr(pipeline, "compile_graph", on_numbers)
    spec = language_model(
        [formula("embed + mean(cumsum(embed, 1), 2, keepdim=True)"), *shifted("embed", 1)]
    )
    model = dslc.load(spec, threads=1)
    for prompt in map(random_tokens, (5, 70)):
        assert model.generate(prompt, 3) == by_predict(load(spec), prompt, 3)


def along_time(layer):
    return [
        {"kind": "permute", "dims": [0, 2, 1]},
        layer,
        {"name": "seen", "kind": "permute", "dims": [0, 2, 1]},
    ]


def centred(dilation):
    options = {"out_channels": WIDTH, "kernel_size": 3, "dilation": dilation, "padding": "same"}
    return along_time({"kind": "conv1d", **options})


# The weights of each position's own token and the next, from a table of the distances between them.
BAND = [
    formula("cumsum(0 * embed[:, :, 0] + 1, 1)", "place"),
    formula("where(abs(place[:, None] - place[:, :, None]) < 1.5, 1.0, 0.0) @ embed", "band"),
    formula("tanh(band)", "seen"),
]
LOOKING_AHEAD = {
    "convolution": (centred(1), 1),
    "dilated": (centred(6), 6),
    "pool": (along_time({"kind": "max_pool1d", "kernel_size": 5, "stride": 1, "padding": 2}), 2),
    "scan": (
        [
            *centred(5)[:-1],
            {"kind": "permute", "dims": [0, 2, 1]},
            {"name": "seen", "kind": "gru", "hidden_size": WIDTH},
        ],
        5,
    ),
    "mask": (BAND, 1),
}


@pytest.mark.parametrize("name", LOOKING_AHEAD)
@pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def test_a_value_may_look_ahead_if_it_is_shifted_back(name, backend):
    layers, ahead = LOOKING_AHEAD[name]
    spec = language_model([*layers, *shifted("seen", ahead), LLAMA])
    generator = Generator(open_source(spec), get_backend(backend, 1), capacity=64)
    for tokens in map(random_tokens, (20, 19)):
        found = [generator.start(tokens[:3]), *(generator.read([token]) for token in tokens[3:])]
        np.testing.assert_allclose(found, load(spec).predict(np.array([tokens]))[0, 2:], atol=2e-5)
    with pytest.raises(DslcError, match="needs a causal model"):
        load(language_model([*layers, *shifted("seen", ahead - 1)])).generate([1], 2)


def test_what_is_shifted_back_is_cached_again():
    spec = language_model([*centred(2), *shifted("seen", 2), *MIXERS["lstm"]])
    generator = Generator(open_source(spec), get_backend("reference"), 64)
    assert {x.op.length for x in generator.programs.decode.nodes if isinstance(x.op, Scan)} == {1}


def test_attention_after_a_convolution_still_has_a_cache():
    generator = Generator(
        open_source(language_model(MIXERS["mamba"])), get_backend("reference"), 64
    )
    scans = [x.op for x in generator.programs.decode.nodes if isinstance(x.op, Scan)]
    assert [scan.length for scan in scans] == [1]


def test_past_a_fixed_length_the_model_sees_the_latest_tokens():
    places = {"kind": "formula", "formula": "embed + 3 * place"}
    places["parameters"] = {"place": {"shape": [6, WIDTH], "init": "xavier_uniform"}}
    model = load(language_model([places, *MIXERS["encoder"]], length=6))
    tokens = random_tokens(3)
    for token in model.generate(tokens, 12):
        seen = tokens[-6:]
        logits = model.predict(np.array([seen + [0] * (6 - len(seen))]))[0, len(seen) - 1]
        assert token == logits.argmax()
        tokens.append(token)


def test_weights_that_are_exactly_bfloat16_give_the_same_logits(tmp_path):
    import ml_dtypes

    spec = language_model(MIXERS["rotary"], length=5)
    weights = {name: x.astype(ml_dtypes.bfloat16) for name, x in load(spec).weights.items()}
    save_file(weights, tmp_path / "w.safetensors")
    source = open_source(spec, weights=tmp_path / "w.safetensors")
    generator, tokens = Generator(source, get_backend("reference"), capacity=5), random_tokens(5)
    assert generator.programs.decode.inputs["out.weight"].dtype == ml_dtypes.bfloat16
    expected = load(spec, weights=tmp_path / "w.safetensors").predict(np.array([tokens]))
    np.testing.assert_allclose(generator.start(tokens), expected[0, -1], atol=1e-5)


def test_a_temperature_draws_from_the_softened_distribution():
    model = load(language_model([]))
    logits = model.predict(np.array([[3]]))[0, 0]
    expected = np.exp(logits / 0.5) / np.exp(logits / 0.5).sum()
    draws = [model.generate([3], 1, temperature=0.5, seed=seed)[0] for seed in range(1000)]
    np.testing.assert_allclose(np.bincount(draws, minlength=VOCABULARY) / 1000, expected, atol=0.04)


@pytest.mark.parametrize(
    ("mixers", "prompt", "message"),
    [
        ([{**LLAMA, "causal": False}], [1], "needs a causal model"),
        ([{"kind": "gru", "hidden_size": 3, "bidirectional": True}], [1], "needs a causal model"),
        ([{"kind": "formula", "formula": "embed - mean(embed, 1, keepdim=True)"}], [1], "causal"),
        ([formula("embed * length")], [1], "or their number"),
        ([{"kind": "mean", "dim": 1}], [1], "logits for each position"),
        ([], [1, VOCABULARY], f"holds the value {VOCABULARY}"),
        ([], [], "prompt is empty"),
    ],
)
def test_what_cannot_be_decoded_is_refused(mixers, prompt, message):
    with pytest.raises(DslcError, match=message):
        load(language_model(mixers)).generate(prompt, 2)


def test_the_command_reads_and_writes_text_with_a_tokenizer(tmp_path):
    pytest.importorskip("tokenizers")
    words = [f"w{number}" for number in range(VOCABULARY)]
    save(word_tokenizer(words), tmp_path, "tokenizer.json")
    spec = language_model(MIXERS["rotary"])
    options = ("--predict", save(spec, tmp_path), "--generate", 4, *REFERENCE)
    expected = [3, 1, *load(spec).generate([3, 1], 4)]

    outcome = command(*options, "--tokenizer", tmp_path / "tokenizer.json", "--prompt", "w3 w1")
    assert outcome.succeeded().out.split() == [words[token] for token in expected]
    np.save(tmp_path / "prompt.npy", [[3, 1]])
    outcome = command(*options, "--input", tmp_path / "prompt.npy", "--json")
    assert json.loads(outcome.succeeded().out)["tokens"] == expected[2:]
    assert "needs --tokenizer" in command(*options, "--prompt", "w3").err


@pytest.mark.slow
def test_a_model_of_characters_writes_in_its_own_alphabet(tmp_path):
    spec, run = TESTDATA / "examples" / "language_model.json", tmp_path / "run"
    command("--run", spec, "--set=training.steps=60", "--out", run, *REFERENCE).succeeded()
    text = (
        command("--predict", run, "--generate", 40, "--prompt", "the ", *REFERENCE).succeeded().out
    )
    known = (TESTDATA / "examples" / "data" / "animals-train.txt").read_text()
    assert len(text) == len("the ") + 40 + 1
    assert text.split()[1] in known.split()
