import pytest

from textmill.components import route


@pytest.mark.parametrize(
    ("cores", "overrides", "expected"), [(2, {}, "cpu"), (1e-6, {}, "gpu"), (1e-6, {"export.format": "onnx"}, "cpu")]
)
def test_a_gpu_scores_the_test_rows_only_if_the_cores_would_take_long(mill, cores, overrides, expected):
    mill.tokenize(overrides)
    assert route.route(mill.job.id, cores) == expected
