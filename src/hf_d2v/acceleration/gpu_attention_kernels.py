"""The Triton kernels of `gpu_attention.py`, which describes their arguments.

A program owns `OWN` tokens of one head of one row, and visits the rest of that row `VISITED` tokens at a time. Scores
are in units of log2, since a GPU's exponential has base 2. `CHANNELS` is `HEAD_SIZE` rounded up to a power of two.
"""

# Triton reads annotations as instructions, so only its constants have one.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: ignore-errors

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _locate(starts, tiles, HEADS: tl.constexpr, OWN: tl.constexpr):
    """This program's head, where its row starts, the row's length, and its own first token within the row."""
    program = tl.program_id(0)
    row = program // (tiles * HEADS)
    start = tl.load(starts + row)
    length = tl.load(starts + row + 1) - start
    return program // tiles % HEADS, start.to(tl.int64), length, program % tiles * OWN


@triton.jit
def _load_tile(head, tokens, length, STRIDE: tl.constexpr, HEAD_SIZE: tl.constexpr, CHANNELS: tl.constexpr):
    """`[tokens, CHANNELS]`, with zeros beyond the row and beyond the head."""
    channels = tl.arange(0, CHANNELS)[None, :]
    inside = (tokens[:, None] < length) & (channels < HEAD_SIZE)
    return tl.load(head + tokens[:, None] * STRIDE + channels, inside, 0.0)


@triton.jit
def _store_tile(head, tokens, length, tile, STRIDE: tl.constexpr, HEAD_SIZE: tl.constexpr, CHANNELS: tl.constexpr):
    channels = tl.arange(0, CHANNELS)[None, :]
    inside = (tokens[:, None] < length) & (channels < HEAD_SIZE)
    tl.store(head + tokens[:, None] * STRIDE + channels, tile.to(head.dtype.element_ty), inside)


@triton.jit
def _distances(places, own_places, visited, length):
    return tl.abs(own_places[:, None] - tl.load(places + visited, visited < length, 0.0)[None, :])


@triton.jit
def _survives(codes, own_codes, visited, length, DROPOUT: tl.constexpr):
    """Whether dropout keeps each pair: a multiplicative hash of the two tokens' random codes."""
    pair = own_codes[:, None] ^ tl.load(codes + visited, visited < length, 0)[None, :]
    return pair * 0x61C88647 >= int((DROPOUT - 0.5) * 4294967296)


@triton.jit(do_not_specialize=["count", "tiles"])
def forward(
    qkv,
    starts,
    places,
    rates,
    codes,
    output,
    log_sums,
    count,
    tiles,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    DROPOUT: tl.constexpr,
    OWN: tl.constexpr,
    VISITED: tl.constexpr,
):
    """A program owns queries and visits keys. It rescales its sums whenever it meets a higher score."""
    WIDTH: tl.constexpr = HEADS * HEAD_SIZE
    head, start, length, first = _locate(starts, tiles, HEADS, OWN)
    if first >= length:
        return
    own = first + tl.arange(0, OWN)
    qkv += start * 3 * WIDTH + head * HEAD_SIZE
    per_token = head * count + start
    query = _load_tile(qkv, own, length, 3 * WIDTH, HEAD_SIZE, CHANNELS)
    if rates is not None:
        rate = tl.load(rates + head) * LOG2_E
        own_places = tl.load(places + start + own, own < length, 0.0)
    if codes is not None:
        own_codes = tl.load(codes + per_token + own, own < length, 0)

    highest = tl.full([OWN], -float("inf"), tl.float32)
    total = tl.zeros([OWN], tl.float32)
    mixed = tl.zeros([OWN, CHANNELS], tl.float32)
    for offset in range(0, length, VISITED):
        visited = offset + tl.arange(0, VISITED)
        key = _load_tile(qkv + WIDTH, visited, length, 3 * WIDTH, HEAD_SIZE, CHANNELS)
        value = _load_tile(qkv + 2 * WIDTH, visited, length, 3 * WIDTH, HEAD_SIZE, CHANNELS)
        beyond = tl.where(visited < length, 0.0, -float("inf"))
        scores = tl.dot(query, tl.trans(key)) * (LOG2_E * HEAD_SIZE**-0.5) + beyond[None, :]
        if rates is not None:
            scores -= rate * _distances(places + start, own_places, visited, length)
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        weights = tl.exp2(scores - new_highest[:, None])
        shrink = tl.exp2(highest - new_highest)
        total = total * shrink + tl.sum(weights, 1)
        highest = new_highest
        if codes is not None:
            survives = _survives(codes + HEADS * count + per_token, own_codes, visited, length, DROPOUT)
            weights = tl.where(survives, weights, 0.0)
        mixed = tl.dot(weights.to(value.dtype), value, mixed * shrink[:, None])

    mixed *= (1 / (total * (1 - DROPOUT)))[:, None]
    _store_tile(output + start * WIDTH + head * HEAD_SIZE, own, length, mixed, WIDTH, HEAD_SIZE, CHANNELS)
    tl.store(log_sums + per_token + own, highest + tl.log2(total), own < length)


@triton.jit(do_not_specialize=["count", "tiles"])
def query_gradients(
    qkv,
    starts,
    places,
    rates,
    codes,
    output_grad,
    log_sums,
    mean_grads,
    qkv_grad,
    output,
    rate_grads,
    count,
    tiles,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    DROPOUT: tl.constexpr,
    OWN: tl.constexpr,
    VISITED: tl.constexpr,
):
    """A program owns queries and visits keys.

    It also writes `mean_grads` for `key_gradients`: the gradient of a query's weights, averaged under those weights.
    Dropout's factor is left out of that, and of the scores' gradients, until the end.
    """
    WIDTH: tl.constexpr = HEADS * HEAD_SIZE
    head, start, length, first = _locate(starts, tiles, HEADS, OWN)
    if first >= length:
        return
    own = first + tl.arange(0, OWN)
    in_qkv = start * 3 * WIDTH + head * HEAD_SIZE
    in_output = start * WIDTH + head * HEAD_SIZE
    per_token = head * count + start
    query = _load_tile(qkv + in_qkv, own, length, 3 * WIDTH, HEAD_SIZE, CHANNELS)
    grad = _load_tile(output_grad + in_output, own, length, WIDTH, HEAD_SIZE, CHANNELS)
    mixed = _load_tile(output + in_output, own, length, WIDTH, HEAD_SIZE, CHANNELS)
    mean_grad = tl.sum(grad.to(tl.float32) * mixed.to(tl.float32), 1) * (1 - DROPOUT)
    tl.store(mean_grads + per_token + own, mean_grad, own < length)
    log_sum = tl.load(log_sums + per_token + own, own < length, float("inf"))
    if rates is not None:
        rate = tl.load(rates + head) * LOG2_E
        own_places = tl.load(places + start + own, own < length, 0.0)
    if codes is not None:
        own_codes = tl.load(codes + per_token + own, own < length, 0)

    query_grad = tl.zeros([OWN, CHANNELS], tl.float32)
    rate_grad = tl.zeros([OWN], tl.float32)
    for offset in range(0, length, VISITED):
        visited = offset + tl.arange(0, VISITED)
        key = _load_tile(qkv + in_qkv + WIDTH, visited, length, 3 * WIDTH, HEAD_SIZE, CHANNELS)
        value = _load_tile(qkv + in_qkv + 2 * WIDTH, visited, length, 3 * WIDTH, HEAD_SIZE, CHANNELS)
        scores = tl.dot(query, tl.trans(key)) * (LOG2_E * HEAD_SIZE**-0.5) - log_sum[:, None]
        weight_grads = tl.dot(grad, tl.trans(value))
        if rates is not None:
            distances = _distances(places + start, own_places, visited, length)
            scores -= rate * distances
        weights = tl.where(visited[None, :] < length, tl.exp2(scores), 0.0)
        if codes is not None:
            survives = _survives(codes + HEADS * count + per_token, own_codes, visited, length, DROPOUT)
            weight_grads = tl.where(survives, weight_grads, 0.0)
        score_grads = weights * (weight_grads - mean_grad[:, None])
        query_grad = tl.dot(score_grads.to(key.dtype), key, query_grad)
        if rates is not None:
            rate_grad -= tl.sum(score_grads * distances, 1)

    query_grad *= HEAD_SIZE**-0.5 / (1 - DROPOUT)
    _store_tile(qkv_grad + in_qkv, own, length, query_grad, 3 * WIDTH, HEAD_SIZE, CHANNELS)
    tl.store(rate_grads + per_token + own, rate_grad / (1 - DROPOUT), own < length)


@triton.jit(do_not_specialize=["count", "tiles"])
def key_gradients(
    qkv,
    starts,
    places,
    rates,
    codes,
    output_grad,
    log_sums,
    mean_grads,
    qkv_grad,
    count,
    tiles,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    DROPOUT: tl.constexpr,
    OWN: tl.constexpr,
    VISITED: tl.constexpr,
):
    """A program owns keys with their values, and visits queries. Its tiles of scores are transposed."""
    WIDTH: tl.constexpr = HEADS * HEAD_SIZE
    head, start, length, first = _locate(starts, tiles, HEADS, OWN)
    if first >= length:
        return
    own = first + tl.arange(0, OWN)
    in_qkv = start * 3 * WIDTH + head * HEAD_SIZE
    in_output = start * WIDTH + head * HEAD_SIZE
    per_token = head * count + start
    key = _load_tile(qkv + in_qkv + WIDTH, own, length, 3 * WIDTH, HEAD_SIZE, CHANNELS)
    value = _load_tile(qkv + in_qkv + 2 * WIDTH, own, length, 3 * WIDTH, HEAD_SIZE, CHANNELS)
    if rates is not None:
        rate = tl.load(rates + head) * LOG2_E
        own_places = tl.load(places + start + own, own < length, 0.0)
    if codes is not None:
        own_codes = tl.load(codes + HEADS * count + per_token + own, own < length, 0)

    key_grad = tl.zeros([OWN, CHANNELS], tl.float32)
    value_grad = tl.zeros([OWN, CHANNELS], tl.float32)
    for offset in range(0, length, VISITED):
        visited = offset + tl.arange(0, VISITED)
        query = _load_tile(qkv + in_qkv, visited, length, 3 * WIDTH, HEAD_SIZE, CHANNELS)
        grad = _load_tile(output_grad + in_output, visited, length, WIDTH, HEAD_SIZE, CHANNELS)
        log_sum = tl.load(log_sums + per_token + visited, visited < length, float("inf"))  # no weight beyond the row
        mean_grad = tl.load(mean_grads + per_token + visited, visited < length, 0.0)
        scores = tl.dot(key, tl.trans(query)) * (LOG2_E * HEAD_SIZE**-0.5) - log_sum[None, :]
        weight_grads = tl.dot(value, tl.trans(grad))
        if rates is not None:
            scores -= rate * _distances(places + start, own_places, visited, length)
        weights = tl.exp2(scores)
        kept_weights = weights
        if codes is not None:
            survives = _survives(codes + per_token, own_codes, visited, length, DROPOUT)
            kept_weights = tl.where(survives, weights, 0.0)
        value_grad = tl.dot(kept_weights.to(grad.dtype), grad, value_grad)
        score_grads = kept_weights * weight_grads - weights * mean_grad[None, :]
        key_grad = tl.dot(score_grads.to(query.dtype), query, key_grad)

    key_grad *= HEAD_SIZE**-0.5 / (1 - DROPOUT)
    value_grad *= 1 / (1 - DROPOUT)
    _store_tile(qkv_grad + in_qkv + WIDTH, own, length, key_grad, 3 * WIDTH, HEAD_SIZE, CHANNELS)
    _store_tile(qkv_grad + in_qkv + 2 * WIDTH, own, length, value_grad, 3 * WIDTH, HEAD_SIZE, CHANNELS)
