from stats import median


def test_three_values():
    assert median([9, 4, 6]) == 6
