"""Replaces a graph's sum of many lookups' gradients with one op, which multiplies only once.

Each lookup's own gradient op is right by itself, so whatever is not recognised here stays as it is.
Those that are replaced have no other reader, and are pruned.
"""

from collections import defaultdict
from collections.abc import Iterator

import tensorflow as tf

from tf_flowops import _native
from tf_flowops._core.gradients import attributes
from tf_flowops.functional._placement import is_bound_for_gpu

_FEWEST_READS, _MOST_READS = 2, 16
_ATTRIBUTES = ("radius", "want_first", "want_second")


def merged(gradient: tf.Tensor) -> tf.Tensor:
    """The gradient of a packed map, computed with less work if it is such a sum."""
    if not tf.is_symbolic_tensor(gradient):
        return gradient
    if not (is_bound_for_gpu(gradient) or _native.is_forced("lookup/merged_reads")):
        return gradient
    alike = defaultdict(list)
    for term in _terms(gradient):
        alike[_pyramid_and_options(term)].append(term)
    terms = alike.pop(None, [])
    if all(len(reads) < _FEWEST_READS for reads in alike.values()):
        return gradient
    for reads in alike.values():
        for start in range(0, len(reads), _MOST_READS):
            terms += _merged_terms(reads[start : start + _MOST_READS])
    return tf.add_n(terms)


def _terms(total: tf.Tensor) -> Iterator[tf.Tensor]:
    if total.op.type == "AddN":
        for part in total.op.inputs:
            yield from _terms(part)
    else:
        yield total


def _pyramid_and_options(term: tf.Tensor) -> str | None:
    if term.op.type != "FlowOpsCorrelationLookupGrad":
        return None
    layout = term.op.inputs[2].shape
    if layout.rank == 9 and layout[7] == 1 and layout[1] != 1:  # points, which are no neighbours
        return None
    pyramid = [tensor.name for tensor in term.op.inputs[:3]]
    return repr([term.value_index, pyramid, attributes(term.op, _ATTRIBUTES)])


def _merged_terms(terms: list[tf.Tensor]) -> list[tf.Tensor]:
    if len(terms) < _FEWEST_READS:
        return terms
    read, output = terms[0].op, terms[0].value_index
    pyramid, options = read.inputs[:3], attributes(read, _ATTRIBUTES)
    coords, gradients = ([term.op.inputs[index] for term in terms] for index in (3, 4))
    names = [tensor.name for tensor in (*pyramid, *coords, *gradients)]
    for other in pyramid[0].consumers():  # the other map's gradient may have been here first
        same_inputs = [tensor.name for tensor in other.inputs] == names
        if same_inputs and attributes(other, _ATTRIBUTES) == options:
            return [other.outputs[output]]
    merge = _native.raw_ops.flow_ops_merged_lookup_grad
    return [merge(*pyramid, coords, gradients, **options)[output]]
