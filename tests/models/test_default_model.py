import pytest

from tests.support.external import external
from tf_flowops import io, metrics, models
from tf_flowops.models._load import DEFAULT_PATH


def test_the_package_stays_small():
    assert DEFAULT_PATH.stat().st_size < 6e6


@pytest.mark.parametrize(("scene", "published"), [("RubberWhale", 0.247), ("Venus", 0.256)])
def test_it_scores_what_its_card_says(scene, published):
    folder = external("data/middlebury")
    frames = (io.read_image(folder / f"other-data/{scene}/frame{n}.png") for n in (10, 11))
    true, valid = io.read_flow(folder / f"other-gt-flow/{scene}/flow10.flo")
    error = metrics.end_point_error(true, models.estimate(models.load(), *frames), valid)
    assert float(error) == pytest.approx(published, abs=0.01)
