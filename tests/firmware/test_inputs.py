"""Raw lines give the same levels and suspects in C, here and on rv32imc, as in Python."""

import json
import random
import subprocess
import unicodedata

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from edgefed.esp32.runner import rv32_command
from edgefed_common.data.inputs import InputEncoder, category_key, category_numbers
from edgefed_common.data.names import class_name, tidy
from edgefed_common.schema import Schema
from edgefed_common.suspects import Suspects
from edgefed_server.bundling import build_bundle
from tests.firmware.model_builder import classifier
from tests.firmware.programs import built

pytestmark = pytest.mark.slow

KEY = ec.derive_private_key(12345, ec.SECP256R1())
MARKERS = (-999.0, -99.9, 65535.0, 0.0, 4294967295.0)
WORDS = (
    *("L", "low rate", "Été", "Straße", "ΟΔΟΣ", "İzmir", "Ёлка 2", "北", "Ǆ", "ﬁn", "=x", "-a"),
    *("0", "1", "-3", "10", "1.5", "1.50", "1e3", "+", "123456789012345678", "0" * 19),
)
SPELLINGS = (
    *(str, str.upper, str.lower, str.title, " {}\t".format, "{}x".format, "0{}".format),
    *("{}.0".format, "{},00".format, "+{}".format, "-{}".format, "'{}".format),
    lambda word: word.replace(" ", "\u00a0 "),
    lambda word: unicodedata.normalize("NFD", word),
    lambda word: f"{float(word):.18e}" if word.isdecimal() else "",
)


@pytest.fixture(params=["host", "rv32imc"])
def program(request):
    if request.param == "host":
        return [built("answer_lines.sanitized")], 40
    request.getfixturevalue("rv32_engine")
    return rv32_command("answer_lines.rv32"), 6


def random_schema(draw):
    width, steps = draw.randint(2, 5), draw.choice([(), (), (), (40,)])
    texts = [not steps and draw.random() < 0.5 for _ in range(width)]
    words = [draw.sample(WORDS, draw.randint(1, 12) * text) for text in texts]
    categories = tuple(tuple(class_name(tidy(word)) for word in own) for own in words)
    return Schema(
        features=tuple(f"f{n}" for n in range(width)),
        classes=("x", "y"),
        mean=tuple(0.0 if text else draw.uniform(-300, 300) for text in texts),
        scale=tuple(0.5 if text else draw.uniform(10, 500) for text in texts),
        shape=(*steps, width),
        markers=tuple(tuple(draw.sample(MARKERS, draw.randint(0, 3) * (not t))) for t in texts),
        categories=categories if any(texts) else (),
        shares=tuple(tuple(draw.random() for _ in own) for own in words) if any(texts) else (),
        ranges=tuple((draw.uniform(-1500, 0), draw.uniform(0, 1500)) for _ in texts),
    )


def random_cell(draw, categories):
    """A cell's text, and the value that the reader makes of it."""
    if categories:
        cell = draw.choice(SPELLINGS)(draw.choice([*categories, draw.choice(WORDS)]))
        return f'"{cell}"', category_numbers([cell], categories)[0]
    value = draw.choice([draw.choice(MARKERS), np.nan, *[round(draw.gauss(0, 400), 2)] * 3])
    return repr(value), value


def test_random_rows_give_the_same_levels_and_suspects(program, tmp_path):
    command, seeds = program
    for seed in range(seeds):
        draw = random.Random(seed)
        schema = random_schema(draw)
        kinds = (schema.categories or [()] * len(schema.features)) * int(np.prod(schema.shape[:-1]))
        rows = [[random_cell(draw, kind) for kind in kinds] for _ in range(60)]
        model = classifier(np.ones((2, np.prod(schema.input_shape))), (1, *schema.input_shape))
        (tmp_path / "bundle.bin").write_bytes(build_bundle("pets", 1, schema, model, KEY))
        lines = [",".join(cell for cell, _ in row) for row in rows]
        (tmp_path / "lines.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        ran = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
        assert ran.returncode == 0, (seed, ran.stdout, ran.stderr)

        x = np.array([[value for _, value in row] for row in rows], np.float32)
        suspects = Suspects(schema)
        doubted = suspects.names(suspects.marks(x.reshape(-1, *schema.shape)))
        decisions = [json.loads(answer.split()[-1]) for answer in ran.stdout.splitlines()]
        assert [decision.get("suspect", []) for decision in decisions] == doubted, seed
        scaled = InputEncoder(schema)(x.reshape(-1, *schema.shape)).reshape(len(rows), -1)
        expected = np.clip(np.rint(scaled * 32), -128, 127).tolist()
        for line, answer, levels in zip(lines, ran.stdout.splitlines(), expected, strict=True):
            assert list(map(int, answer.split()[:-1])) == levels, (seed, line)


def test_the_spellings_reach_both_outcomes():
    same = [
        category_key(spell(word)) == category_key(word) for word in WORDS for spell in SPELLINGS
    ]
    assert 0.3 < np.mean(same) < 0.7
