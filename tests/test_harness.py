import pytest

from tests.support.harness import assert_all_close, normal


@pytest.mark.parametrize("may_cancel", [False, True])
def test_a_small_gradient_is_held_to_its_own_scale(may_cancel):
    output, gradient = normal(4), normal(5, scale=1e-7)
    assert_all_close([output, (1 + 1e-6) * gradient], [output, gradient], may_cancel=may_cancel)
    with pytest.raises(AssertionError, match="gradient 0"):
        assert_all_close([output, 1.001 * gradient], [output, gradient], may_cancel=may_cancel)
