SHIFT = 10


def shifted(v):
    return v + SHIFT


def grown(v):
    return exp(v)


def broken(v):
    return v + nothing
