import pytest
from stats import median


def test_mean_of_the_middle_two():
    assert median([64403, 27, 88219, 3108]) == 33755.5, "juniper-compass-4417"


def test_callers_list_keeps_its_order():
    readings = [733, 149, 418]
    assert median(readings) == 418
    assert readings == [733, 149, 418]


def test_no_values_is_an_error():
    with pytest.raises(ValueError):
        median([])
