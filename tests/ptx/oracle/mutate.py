"""Small faults: a line weakened, dropped, moved, or done by too few threads. Each leaves legal PTX."""

from dataclasses import replace

from tests.ptx.oracle import ir
from tests.ptx.oracle.events import SCOPES

CLUSTER_BARRIER = ir.ClusterArrive | ir.ClusterWait
COLLECTIVE = CLUSTER_BARRIER | ir.Barrier | ir.WarpSync | ir.Vote


def mutate(lines, rng):
    """`lines` with one fault, which may happen to do no harm."""
    free = [n for n, line in enumerate(lines) if not line.fixed]
    if not free:
        return lines
    (index,) = rng.choices(free, [_weight(lines[n].op) for n in free])
    line = lines[index]
    way = rng.choice(("weaken",) * 7 + ("drop", "drop", "move", "move", "move", "thin", "exit"))
    weaker = _weaker(line.op, rng)
    if way == "weaken" and weaker:
        op = rng.choice(weaker)
        return tuple(
            other._replace(op=op) if n in _bonded(lines, index) and other.op == line.op else other
            for n, other in enumerate(lines)
        )
    if way == "move" or (_is_awaited(line.op) and rng.random() < 0.8):  # or too many faults would be deadlocks
        return _move(lines, index, rng.choice((-1, 1)))
    if way == "thin" and len(line.who.tids) > 1 and not isinstance(line.op, COLLECTIVE):
        tids = rng.choice((line.who.tids[:1], line.who.tids[1:], line.who.tids[:-1]))
        return (*lines[:index], line._replace(who=line.who._replace(tids=tids)), *lines[index + 1 :])
    if way == "exit":
        leavers = rng.choice([lines[n].who for n in free])
        return (*lines[:index], ir.Line(leavers, ir.Exit()), *lines[index:])
    return drop(lines, index)


def drop(lines, *indices):
    dropped = {n for index in indices for n in _bonded(lines, index)}
    return tuple(line for n, line in enumerate(lines) if n not in dropped)


def interleave(lines, rng):
    """The same program in another order: no thread's own lines are reordered, but a consumer may come first."""
    left, done = list(lines), []
    while left:
        ready = [n for n, line in enumerate(left) if not any(line.who.meets(other.who) for other in left[:n])]
        same_threads = [n for n in ready if done and left[n].who == done[-1].who]
        done.append(left.pop(same_threads[0] if same_threads and rng.random() < 0.8 else rng.choice(ready)))
    return tuple(done)


def _weight(op):
    if isinstance(op, ir.Init) or (isinstance(op, ir.Access) and op.sem == "weak"):
        return 1
    return 10 if isinstance(op, ir.ProxyFence | ir.WaitGroup | ir.WarpSync) else 4


def _is_awaited(op):
    if isinstance(op, ir.Access):
        return op.sem != "weak" and op.kind != "read"
    return isinstance(op, ir.Arrive | ir.Expect | ir.Copy | ir.Init)


def _bonded(lines, index):
    bond = lines[index].bond
    return [index] if bond is None else [n for n, line in enumerate(lines) if line.bond == bond]


def _move(lines, index, step):
    """Move a line past the nearest one that shares a thread with it."""
    line, target = lines[index], index + step
    while 0 <= target < len(lines) and not lines[target].who.meets(line.who):
        target += step
    if not 0 <= target < len(lines) or lines[target].fixed:
        return lines
    if isinstance(line.op, CLUSTER_BARRIER) and isinstance(lines[target].op, CLUSTER_BARRIER):
        return lines
    moved = list(lines)
    moved.insert(target, moved.pop(index))
    return tuple(moved)


def _weaker(op, rng):
    """Operations that could be mistaken for `op`."""
    changes = []
    if getattr(op, "scope", "cta") != "cta" and op.sem not in ("weak", "volatile"):
        changes += [{"scope": rng.choice(SCOPES[: SCOPES.index(op.scope)])}] * 2
    match op:
        case ir.Access() | ir.Spin() if op.sem != "weak":
            if op.sem in ("acquire", "release", "acq_rel"):
                changes += [{"sem": "relaxed"}] * 2
            if op.kind in ("read", "write"):
                changes.append({"sem": "weak"})
            if op.kind == "atom":
                changes.append({"sem": "acquire" if op.sem == "release" else "release"})
            if isinstance(op, ir.Access) and op.size == 8:
                changes.append({"size": 4})
            if isinstance(op, ir.Access) and op.kind == "read":
                changes.append({"size": 2})
        case ir.Fence():
            changes += [{"sem": sem} for sem in ("acquire", "release") if sem != op.sem]
        case ir.ProxyFence():
            changes += [{"space": space} for space in ("global", "shared::cta") if space != op.space]
        case ir.WarpSync():
            return [ir.Vote(op.lanes)]
        case ir.ClusterArrive():
            changes.append({"sem": "relaxed"})
        case ir.Init():
            changes += [{"count": count} for count in (op.count - 1, op.count + 1) if count]
        case ir.Arrive():
            changes += [{"sem": "relaxed"}] * 2
            if op.tx:
                changes.append({"tx": rng.choice((0, 8, 32))})
        case ir.Wait():
            changes += [
                {"sem": "relaxed"},
                {"sem": "relaxed"},
                {"ignored": True},
                {"ignored": True},
                {"parity": 1 - op.parity},
            ]
        case ir.WaitGroup():
            changes.append({"pending": op.pending + 1})
            if op.queue == "bulk":
                changes.append({"reads_only": True})
    return [replace(op, **change) for change in changes]
