"""Plain-torch stand-ins for the C++ CPU kernels that vLLM's CUDA wheel lacks.

Causal decoder models only; no speculative decoding, ALiBi, sinks or soft-capping.
"""

import torch

KERNELS = []


def kernel(function):
    KERNELS.append(function.__name__)
    return function


def spans(slots, starts):
    """(state slot, first token, end token) of each request in the batch."""
    starts = starts.tolist()
    return zip(slots.tolist(), starts, starts[1:], strict=False)


@kernel
def gather_block_table_cpu(table, out, slots, num_blocks, num_rows):
    for row, slot in enumerate(slots.tolist()):
        n = int(num_blocks[slot])
        out[row, :n] = table[slot, :n]


@kernel
def compute_slot_mapping_cpu(table, out, slots, starts, positions, block_size, enabled, pad):
    out.fill_(pad)
    for slot, a, b in spans(slots, starts) if enabled else ():
        pos = positions[a:b]
        out[a:b] = table[slot, pos // block_size] * block_size + pos % block_size


def slots_by_row(starts, positions, table, out, block_size):
    rows = torch.arange(len(starts) - 1)
    compute_slot_mapping_cpu(table, out, rows, starts, positions, block_size, True, -1)


@kernel
def prepare_prefill_inputs_cpu(input_ids, lookahead, slots, starts, tokens, prefill_len, computed):
    for slot, a, b in spans(slots, starts):
        done = int(computed[slot])
        if done < prefill_len[slot]:
            input_ids[a:b] = tokens[slot, done : done + b - a]


@kernel
def prepare_pos_seq_lens_cpu(slots, starts, computed, positions, seq_lens):
    seq_lens.zero_()
    for row, (slot, a, b) in enumerate(spans(slots, starts)):
        positions[a:b] = torch.arange(b - a) + computed[slot]
        seq_lens[row] = computed[slot] + b - a


@kernel
def combine_sampled_and_draft_tokens_cpu(
    input_ids, slots, last, starts, seq_lens, prefill_len, drafts, cu_logits, num_logits, num_new
):
    assert num_logits == len(slots) and num_new == 1, "no speculative decoding"
    for row, (slot, _, b) in enumerate(spans(slots, starts)):
        if seq_lens[row] > prefill_len[slot]:
            input_ids[b - 1] = last[slot].item()
    return starts[1 : len(slots) + 1].long() - 1


@kernel
def post_update_cpu(
    slots, computed, last, counts, sampled, num_sampled, rejected, starts, tokens, total
):
    for row, slot in enumerate(slots.tolist()):
        if slot < 0:
            continue
        for token in sampled[row, : int(num_sampled[row])].tolist():
            last[slot] = tokens[slot, int(total[slot])] = token
            total[slot] += 1
            if counts is not None:
                counts[slot, token] += 1
        computed[slot] += (0 if starts is None else starts[row + 1] - starts[row]) - rejected[row]


@kernel
def get_prompt_logprobs_token_ids_cpu(num_tokens, starts, slots, computed, tokens):
    out = torch.zeros(num_tokens, dtype=torch.int64)
    for slot, a, b in spans(slots, starts):
        targets = tokens[slot, int(computed[slot]) + 1 :][: b - a]
        out[a : a + len(targets)] = targets
    return out


@kernel
def gumbel_sample_cpu(logits, slots, temperature, seeds, positions, apply_temperature, *_):
    out = logits.argmax(-1)
    for row, slot in enumerate(slots.tolist()):
        if temperature[slot] > 0:
            rng = torch.Generator().manual_seed(hash((int(seeds[slot]), int(positions[row]))))
            scores = logits[row].float() / (temperature[slot] if apply_temperature else 1)
            out[row] = torch.multinomial(scores.softmax(-1), 1, generator=rng).item()
    return out


def seeded_draws(logits, seeds):
    rngs = (torch.Generator().manual_seed(seed) for seed in seeds.tolist())
    rows = zip(logits.softmax(-1), rngs, strict=True)
    return torch.cat([torch.multinomial(row, 1, generator=rng) for row, rng in rows])


@kernel
def apply_logit_bias_cpu(
    logits,
    slots,
    positions,
    num_allowed,
    allowed,
    num_bias,
    bias_ids,
    bias,
    min_lens,
    num_stop,
    _,
    stop_ids,
    __,
):
    for row, slot, position in zip(logits, slots.tolist(), positions.tolist(), strict=False):
        if num_allowed[slot]:
            row[
                ~torch.isin(torch.arange(len(row)), allowed[slot, : num_allowed[slot]])
            ] = -torch.inf
        row[bias_ids[slot, : num_bias[slot]]] += bias[slot, : num_bias[slot]]
        if position + 1 < min_lens[slot]:
            row[stop_ids[slot, : num_stop[slot]]] = -torch.inf


@kernel
def causal_conv1d_update_cpu_vec(x, states, weight, bias, activation, slots, starts, _):
    assert activation is None and starts is None, "only LFM2's convolution"
    seen = torch.cat([states[slots], x[..., None]], -1)
    states[slots] = seen[..., 1:]
    return (seen * weight).sum(-1) + (0 if bias is None else bias)


@kernel
def cpu_attn_get_scheduler_metadata(**_):
    return None


@kernel
def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slot_mapping, isa, **_):
    rows = (slot_mapping >= 0).nonzero()[:, 0]
    block_size = key_cache.shape[2]
    block, offset = slot_mapping[rows] // block_size, slot_mapping[rows] % block_size
    key_cache[block, :, offset] = key[rows]
    value_cache[block, :, offset] = value[rows]


@kernel
def cpu_attention_with_kv_cache(
    *,
    query,
    key_cache,
    value_cache,
    output,
    query_start_loc,
    seq_lens,
    scale,
    causal,
    alibi_slopes,
    sliding_window,
    block_table,
    softcap,
    s_aux,
    **_,
):
    assert causal and not softcap and alibi_slopes is None and s_aux is None
    for row, (n, a, b) in enumerate(spans(seq_lens, query_start_loc)):
        blocks = block_table[row, : -(-n // key_cache.shape[2])]
        k, v = (
            c[blocks].transpose(0, 1).flatten(1, 2)[None, :, :n] for c in (key_cache, value_cache)
        )
        age = torch.arange(n - (b - a), n)[:, None] - torch.arange(n)
        mask = (age >= 0) & (age < (sliding_window if sliding_window > 0 else n))
        output[a:b] = torch.nn.functional.scaled_dot_product_attention(
            query[None, a:b].transpose(1, 2), k, v, mask, scale=scale, enable_gqa=True
        )[0].transpose(0, 1)
