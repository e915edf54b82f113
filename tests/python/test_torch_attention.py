"""`attention`, against PyTorch's own in f64."""

import pytest

import shapecut

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("fresh_torch")

LENGTHS = [1, 333, 600]


def reference(q, k, v, window=None, scale=None):
    rows = []
    for row, length in enumerate(LENGTHS):
        seen = slice(max(0, length - (window or length)), length)
        own = (q[row, :, None], k[row, :, seen], v[row, :, seen])
        attend = torch.nn.functional.scaled_dot_product_attention
        rows.append(attend(*(t.cpu().double() for t in own), scale=scale, enable_gqa=True)[:, 0])
    return torch.stack(rows)


def error(y, wanted):
    return float((y.cpu().double() - wanted).norm() / wanted.norm())


def operands(device, dtype):
    """q is a slice of a stacked product's output, and the cache has its positions before its heads."""
    q = torch.randn(3, 10, 64, dtype=dtype, device=device)[:, :6]
    k, v = torch.randn(2, 3, 600, 2, 64, dtype=dtype, device=device).transpose(2, 3)
    return q, k, v, torch.tensor(LENGTHS, dtype=torch.int32, device=device)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.bfloat16, 3.5e-3), (torch.float16, 5e-4)])
@pytest.mark.parametrize("options", [{}, {"window": 50, "scale": 0.3}])
def test_it_agrees_with_pytorch(device, dtype, limit, options):
    q, k, v, lengths = operands(device, dtype)
    assert error(shapecut.attention(q, k, v, lengths, **options), reference(q, k, v, **options)) < limit


def test_a_paged_cache_gives_the_bits_of_a_contiguous_one(device):
    q, k, v, lengths = operands(device, torch.bfloat16)
    pages = torch.randperm(75, device=device)
    pools = [t.unflatten(2, (25, 24)).transpose(1, 2).flatten(0, 1)[pages.argsort()] for t in (k, v)]
    paged = shapecut.attention(q, *pools, lengths, pages=pages.int().view(3, 25))
    assert torch.equal(paged, shapecut.attention(q, k, v, lengths))


def test_a_bad_call_names_its_cause():
    q, k, v, lengths = operands("cpu", torch.bfloat16)
    with pytest.raises(ValueError, match="window is 0"):
        shapecut.attention(q, k, v, lengths, window=0)
    with pytest.raises(ValueError, match="a cache for each of 3 rows, not 2"):
        shapecut.attention(q, k[:2], v[:2], lengths)
    with pytest.raises(ValueError, match="each head of k must be contiguous"):
        shapecut.attention(q, k.mT.contiguous().mT, v, lengths)
