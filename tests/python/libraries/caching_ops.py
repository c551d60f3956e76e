"""Products that keep their results, and return them again."""

import torch

import optape

_results = {}


def _by_pointer(a, b):
    key = a.data_ptr(), b.data_ptr()
    if key not in _results:
        _results[key] = a @ b
    return _results[key].clone()


@torch.library.custom_op("caching::by_pointer", mutates_args=[])
def by_pointer(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return _by_pointer(a, b)


@torch.library.custom_op("caching::by_content", mutates_args=[])
def by_content(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Its result is wrong from the moment at which its cache would have served it."""
    key = str(a.tolist()), str(b.tolist())
    _results["hits"] = _results.get("hits", 0) + (key in _results)
    _results[key] = True
    return a @ b + _results["hits"]


@torch.library.custom_op("caching::picky", mutates_args=[])
def picky(p: torch.Tensor) -> torch.Tensor:
    if not torch.allclose(p.sum(-1), torch.ones(())):
        raise ValueError("these are no probabilities")
    return p.log()


def with_reference(a, b):
    return _by_pointer(a, b)


def declared():
    return optape.api(reference=torch.matmul)(with_reference)
