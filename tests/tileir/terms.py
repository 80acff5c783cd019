"""Short ways to write terms."""


def i32(value):
    return f"(IntImm 32 {value})"


def ramp(count, base=0, stride=1):
    base, stride = (i32(x) if isinstance(x, int) else x for x in (base, stride))
    return f"(Ramp {base} {stride} {count})"


def var(name, type="Int 32 1"):
    return f'(Var ({type}) (V "{name}"))'


def load(name, type, count, base=0):
    return f'(Load ({type} {count}) (V "{name}") {ramp(count, base)})'


def bop(op, a, b):
    return f"(Bop ({op}) {a} {b})"


def call(name, type, *arguments):
    terms = " ".join(i32(x) if isinstance(x, int) else x for x in arguments)
    return f'(Call "{name}" ({type}) (vec-of {terms}) (Intrinsic))'


def address(name):
    return var(name, "Handle 1")


def pipeline(body, inputs="a", rank=1):
    """As Halide prints one with no assertions."""
    lines = [f"external func f ({', '.join(inputs)}, out) {{"]
    for name in (*inputs, "out"):
        descriptor = f"(struct halide_buffer_t *){name}.buffer"
        lines.append(f"let {name} = (void *)_halide_buffer_get_host({descriptor})")
        for kind, number in [("extent", 0), *((kind, d) for d in range(1, rank) for kind in ("extent", "stride"))]:
            lines.append(f"let {name}.{kind}.{number} = _halide_buffer_get_{kind}({descriptor}, {number})")
    return "\n".join([*lines, body, "}\n"])


def loop(statements, heading="for (x, 0, out.extent.0)"):
    return f"{heading} {{\n{statements}\n}}"
