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
