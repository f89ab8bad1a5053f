"""Random programs of torch's operators, with views, mutation and mixed dtypes, against eager."""

import random

import pytest
import torch
import torch.nn.functional as F
from conftest import IS_FULL

import tilex

BATCH = 10
COUNT = 5000 if IS_FULL else 40
DTYPES = [
    "float32",
    "float32",
    "float32",
    "float64",
    "bfloat16",
    "float16",
    "int64",
    "int32",
    "uint8",
    "bool",
]
# In a form, `a` is a tensor, `b` broadcasts against it, `d` is an axis of it, and `n` that axis's length.
VIEWS = """
    {a}.transpose({d}, -1); {a}.unsqueeze({d}); {a}.narrow({d}, 1, {n} - 1); {a}[..., ::2]; {a}.select({d}, -1)
    {a}.flatten(); {a}.flatten(0, 1); {a}.unflatten({d}, (2, -1)); {a}.expand(2, *{a}.shape); {a}.chunk(2, {d})[1]
    {a}.diagonal(); {a}.squeeze(); {a}.reshape(-1, {n}); {a}.unbind({d})[0]; {a}.movedim({d}, 0); {a}.unfold({d}, 2, 1)
"""
# These round just as eager does, where their operands did.
EXACT = """
    {a} + {b}; {a} - {b}; {a} * {b}; -{a}; {a} * 2; 3 - {a}; {a}.to(torch.{t}); {a}.clone(); {a}.contiguous()
    torch.cat(({a}, {b}), {d}); torch.stack(({a}, {a} * 2), {d}); F.pad({a}, (1, 2), value=1); {a}.flip({d})
    {a}.index_select({d}, picks % {n}); {a}[picks % {a}.shape[0] - 1]; {a}[picks % 2, picks % 2 - 1]; {a}.repeat(2, 1, 1)
    {a}.tril(); {a}.roll(1, {d}); {a} + torch.arange({a}.shape[-1]); torch.full_like({a}, 2) + {b}; {a} / 4
"""
# These jump, so they need exact operands.
STEPS = """
    {a} > {b}; {a} == 1; torch.where({a} < 0.3, {a}, {b}); {a}.masked_fill({b} > 0, 2); {a}.relu(); {a}.abs()
    torch.maximum({a}, {b}); {a}.clamp(-1, 1); {a}.floor(); {a}.sign(); {a}.amax({d}); {a}.min({d}, True)[0]; {a}.argmax({d})
    {a}.sort(dim={d}, stable=True)[0]; {a}.gather({d}, {a}.argsort(dim={d}, stable=True)); {a}.any({d}); {a} & {b}; ~{a}
    {a} // 2; {a} % 3; torch.div({a}, 2, rounding_mode="trunc"); torch.logical_or({a}, {b}); {a}.to(torch.{t})
    F.max_pool2d({a}, 2, 1, 1); F.layer_norm({a}, {a}.shape[-1:], eps=0.1); {a}.sin()
"""
SMOOTH = """
    {a}.tanh(); {a}.sigmoid(); F.gelu({a}); F.silu({a}); {a} * 0.3; {a} / ({b} * {b} + 1.5); ({a} * {a} + 1.5).rsqrt(); {a} ** 2
    {a}.sum({d}); {a}.sum(); {a}.mean({d}, True); {a}.var({d}, correction=0); {a}.softmax({d}); {a}.log_softmax({d}); {a}.cumsum({d})
    {a} @ {b}.mT; {a}.mT @ {b}; F.linear({a}, {b}, {b}[:, 0]); torch.add({a}, {b}, alpha=2); F.avg_pool2d({a}, 2)
    {a}.index_add({d}, picks % {n}, {b}.index_select({d}, picks % {n})); torch.atan({a})
"""
MUTATIONS = """
    {a}.mul_(2); {a}.add_({b}.clone()); {a}.copy_({b}.clone()); {a}.select({d}, 0).fill_(1); {a}[1:] = {a}[:-1].clone()
    {a}[..., ::2].zero_(); {a}[torch.arange(2)] = {a}[-1].clone()
"""
KINDS = {"view": VIEWS, "exact": EXACT, "step": STEPS, "smooth": SMOOTH, "mutation": MUTATIONS}
FORMS = {
    kind: [form.strip() for line in text.strip().splitlines() for form in line.split(";")]
    for kind, text in KINDS.items()
}


def storage(tensor):
    return tensor.untyped_storage().data_ptr()


class Program:
    def __init__(self, seed):
        self.seed, self.lines = seed, []
        draw = random.Random(seed)
        self.wants_gradients, self.dtypes = draw.random() < 0.3, draw.sample(DTYPES, 2)
        self.shape = [draw.choice([1, 2, 2, 3, 4, 9, 18]) for _ in range(draw.randint(1, 3))]
        self.values, self.inexact, self.epsilon = self.run(), set(), 1e-5
        steps = draw.randint(2, 7)
        for _ in range(60):
            if len(self.lines) < steps:
                self.attempt(draw)
        names = [name for name in self.values if name[0] == "v"]
        self.outputs = sorted({*names[-1:], *draw.sample(names, min(len(names), 1))}) or ["x0"]

    def inputs(self):
        draw, tensors = random.Random(self.seed), []
        for _ in range(3):
            shape = [n if draw.random() < 0.9 else 1 for n in self.shape]
            dtype, generator = (
                getattr(torch, draw.choice(self.dtypes)),
                torch.Generator().manual_seed(draw.getrandbits(32)),
            )
            quarters = torch.randint(-8, 9, [2, *shape], generator=generator)
            tensor = (quarters / 4 if dtype.is_floating_point else quarters % 3).to(dtype)[1]
            order = draw.sample(range(len(shape)), len(shape))
            tensor = (
                torch.empty_permuted(shape, order, dtype=dtype).copy_(tensor)
                if draw.random() < 0.3
                else tensor
            )
            tensors.append(
                tensor.detach().requires_grad_(self.wants_gradients and dtype.is_floating_point)
            )
        return [*tensors, torch.tensor([5, 0, 7, 2, 2])]

    def run(self):
        values = dict(zip(("x0", "x1", "x2", "picks"), self.inputs(), strict=True))
        exec("\n".join(self.lines), {"torch": torch, "F": F}, values)
        return values

    def attempt(self, draw):
        names = [name for name in self.values if name != "picks"]
        a, b = draw.choice(names[-2:] + names), draw.choice(names)
        kind = draw.choice(
            ["view", "view", "exact", "exact", "step", "smooth", "smooth", "mutation"]
        )
        form, tensor = draw.choice(FORMS[kind]), self.values[a]
        used = {a, b} if "{b}" in form else {a}
        is_exact = not used & self.inexact
        # A float that an integer cannot hold has no defined value, and nor has a write to elements that overlap.
        is_overlapping = any(word in line for line in self.lines for word in ("expand", "unfold"))
        if (
            not is_exact
            and (kind == "step" or ".to(" in form)
            or kind == "mutation"
            and (is_overlapping or not is_exact)
        ):
            return
        axis = draw.randrange(max(tensor.dim(), 1))
        line = form.format(
            a=a,
            b=b,
            d=axis,
            n=[*tensor.shape, 1][axis],
            t=draw.choice([t for t in DTYPES if t != "uint8"]),
        )
        name = f"v{len(self.lines)}"
        self.lines.append(line if kind == "mutation" else f"{name} = {line}")
        try:
            values = self.run()
            made = values.get(name, tensor)
            if (
                made.numel() > 20000
                or made.dim() > 5
                or made.numel()
                and made.detach().double().abs().max() > 2000
            ):
                raise ValueError
        except (RuntimeError, IndexError, ValueError, TypeError):
            self.lines.pop()
            return
        self.values = values
        if not is_exact or kind == "smooth" or "layer_norm" in form or "sin" in form:
            self.inexact.add(name)
        floats = [each.dtype for each in values.values() if each.is_floating_point()]
        self.epsilon = max([self.epsilon, *(torch.finfo(each).eps for each in floats)])

    @property
    def source(self):
        lines = [*self.lines, f"return {', '.join(self.outputs)},"]
        return "def program(x0, x1, x2, picks):\n" + "".join(f"    {line}\n" for line in lines)

    def observe(self, function):
        """The outputs, the inputs afterwards and the gradients, and which of the first two share storage."""
        inputs = self.inputs()
        outputs = [*function(*inputs)]
        seen = outputs + inputs
        sharing = [[storage(a) == storage(b) for b in seen if b.numel()] for a in seen if a.numel()]
        weights = [torch.linspace(-1, 1, each.numel()).view(each.shape) for each in outputs]
        terms = [
            (each * weight).sum()
            for each, weight in zip(outputs, weights, strict=True)
            if each.requires_grad
        ]
        if terms:
            sum(terms).backward()
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in inputs]
        return seen, gradients, sharing


def layout(tensor):
    strides = [stride for stride, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1]
    return tensor.dtype, tensor.shape, strides if tensor.numel() else None


def check(program):
    scope = {"torch": torch, "F": F}
    exec(program.source, scope)
    try:
        expected, its_gradients, sharing = program.observe(scope["program"])
    except RuntimeError:
        # A mutation has spoilt what the gradient needs.
        program.wants_gradients = False
        expected, its_gradients, sharing = program.observe(scope["program"])
    torch.compiler.reset()
    compiled = torch.compile(
        scope["program"], backend=tilex.torch.backend, dynamic=program.seed % 8 == 0, fullgraph=True
    )
    found, gradients, own_sharing = program.observe(compiled)
    assert [*map(layout, found)] == [*map(layout, expected)]
    assert own_sharing == sharing
    largest = max(
        float(each.detach().double().abs().max())
        for each in [*program.values.values(), *its_gradients]
        if each.numel()
    )
    for own, its in zip(found + gradients, expected + its_gradients, strict=True):
        tolerance = 4 * program.epsilon * max(largest, 1) if its.is_floating_point() else 0
        torch.testing.assert_close(own, its, rtol=tolerance and 4 * program.epsilon, atol=tolerance)


@pytest.mark.filterwarnings("error:tilex left")
@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_random_programs_agree_with_eager(first):
    for seed in range(first, first + BATCH):
        program = Program(seed)
        try:
            check(program)
        except Exception as error:
            error.add_note(
                f"seed {seed}, with {program.dtypes} of {program.shape}:\n{program.source}"
            )
            raise
