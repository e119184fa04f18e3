"""The benchmarks' floor, against counts that are written out."""

import numpy as np
import pytest
import torch

from benchmarks.floor import least_operations
from benchmarks.shapes import Shape, random_model
from lighteval_batch.requests import Decoding, Request

SIZES = {
    "vocab_size": 10,
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 4,
}
# Queries and output, keys and values, the MLP's three, and two norms.
LAYER = 2 * 8 * 8 + 2 * 8 * 4 + 3 * 8 * 16 + 2 * 8
LAST_NORM, HEAD = 8, 10 * 8
KEY = 2 * (4 + 4)  # two heads, each with a key and a value


def tokens(*ids):
    return np.array(ids, np.int32)


def model_of(model_type, layers, **settings):
    shape = Shape(model_type, SIZES | {"num_hidden_layers": layers} | settings)
    return random_model(shape, "meta", torch.float32)


# Read are 1 2 3, then 4 and 4 5 once for both choices, and the 9 after 1 2. They see 1, 2, 3, 4, 5
# and 3 keys. Logits are needed after 3, 4, 5 and 9.
CHOICES = [
    Request(tokens(1, 2, 3), [tokens(4, 5, 6), tokens(4, 7)]),
    Request(tokens(1, 2, 9), [tokens(1), tokens(2)]),
]
ALL_KEYS, KEYS_WITHIN_THREE = 1 + 2 + 3 + 4 + 5 + 3, 1 + 2 + 3 + 3 + 3 + 3


@pytest.mark.parametrize(
    ("model_type", "settings", "keys"),
    [
        ("llama", {}, 2 * ALL_KEYS),
        ("mistral", {"sliding_window": 3}, 2 * KEYS_WITHIN_THREE),
        (
            "ministral",
            {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]},
            KEYS_WITHIN_THREE + ALL_KEYS,
        ),
    ],
)
def test_each_distinct_token_meets_the_weights_and_the_keys_it_sees(model_type, settings, keys):
    products = 6 * (2 * LAYER + LAST_NORM) + keys * KEY + 4 * HEAD
    assert least_operations(model_of(model_type, 2, **settings), CHOICES, 0) == 2 * products


def test_answers_share_their_prompt_and_nothing_else():
    requests = [Request(tokens(1, 2, 3), decoding=Decoding(3, seed=seed)) for seed in (0, 1)]
    # Of answers of two and three tokens, one and two are read.
    keys = (1 + 2 + 3) + 4 + (4 + 5)
    products = 6 * (LAYER + LAST_NORM) + keys * KEY + 5 * HEAD
    assert least_operations(model_of("llama", 1), requests, 5) == 2 * products


def test_only_one_layer_in_four_of_a_hybrid_sees_keys():
    model = model_of("qwen3_5_text", 4)
    body = model.base_model.num_parameters(exclude_embeddings=True)
    assert least_operations(model, CHOICES, 0) == 2 * (6 * body + ALL_KEYS * KEY + 4 * HEAD)
