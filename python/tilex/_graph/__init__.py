"""The `torch.compile` backend. A graph of ATen operators passes through these in turn:

`simplify` tidies it, `segments` cuts the graph at those left to ATen, `grouping` makes each segment
kernels, `writer` and the rules spell those, `buffers` plans their memory, and `replay` runs them.
"""
