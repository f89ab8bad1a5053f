SHIFT = 10


def shifted(v):
    return v + SHIFT


def broken(v):
    return v + nothing
