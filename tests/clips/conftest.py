import pytest

from tf_flowops import models


@pytest.fixture(scope="package")
def shipped():
    return models.Estimator()
