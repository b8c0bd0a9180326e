def median(values):
    ranked = sorted(values)
    if not ranked:
        raise ValueError("the median of nothing is undefined")
    middle = len(ranked) // 2
    return (ranked[middle] + ranked[~middle]) / 2
