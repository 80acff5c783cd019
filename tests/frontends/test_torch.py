"""torch's device "cuda". Expected values are the CPU's, `hwsim.matmul`'s, or follow from torch's manual."""

import copy
import dataclasses
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hwsim
from hwsim.memory.order.usage import Rows
from tests.frontends.test_triton import double, doubled, follow, gpu, torch  # noqa: F401
from tests.support import assert_same_bits, random_matrix

pytestmark = pytest.mark.usefixtures("gpu")


def ones(*shape, **options):
    return torch.ones(*shape, device="cuda", **options)


def test_a_move_between_devices_is_a_copy_and_any_other_is_none():
    host, array = torch.zeros(4), np.zeros(4, np.float32)
    moves = [host.cuda(), host.to("cuda"), host.to(device=0), torch.as_tensor(array, device="cuda:0")]
    for moved in moves:
        moved += 1
        assert (moved.device, moved.is_cuda, moved.get_device()) == (torch.device("cuda:0"), True, 0)
        assert moved.cuda() is moved.to(moved.device) is moved
        moved.cpu().zero_()
        assert moved.cpu().tolist() == [1] * 4
        assert (moved[1:] * 2).is_cuda
        assert not moved.cpu().is_cuda
    assert not host.is_cuda
    assert not host.any()
    assert not array.any()
    assert torch.tensor(array, device="cuda", requires_grad=True).is_leaf
    with pytest.raises(RuntimeError, match="no cuda:1"):
        host.to("cuda:1")


def test_the_other_ways_onto_the_gpu():
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda
    layer, saved = torch.nn.Linear(2, 2).cuda(), io.BytesIO()
    assert layer(torch.rand(2, device="cuda", generator=torch.Generator("cuda"))).is_cuda
    with torch.autocast("cuda"):
        assert layer(torch.ones(2).cuda()).dtype == torch.float16
    torch.save(layer.to("cpu").state_dict(), saved)
    assert not layer.weight.is_cuda
    assert torch.load(io.BytesIO(saved.getvalue()), map_location="cuda")["bias"].is_cuda
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: doubled(torch.ones(1, device="cuda")).item()).result() == 2


def test_references_in_16_bits_sum_in_32_as_on_a_gpu():
    """In bf16, a sum of ones stops growing at 256."""
    functional, rows = torch.nn.functional, 2048
    x, labels = torch.zeros(rows, 2, dtype=torch.bfloat16, device="cuda"), torch.zeros(rows, dtype=int, device="cuda")
    bias, table = (each.clone().requires_grad_() for each in (x[0], x[:1]))
    (functional.layer_norm(x, (2,), None, bias) + functional.embedding(labels, table)).sum().backward()
    assert (bias.grad.tolist(), table.grad.tolist()) == ([rows, rows], [[rows, rows]])
    loss = functional.cross_entropy(x, labels)
    assert (loss.item(), loss.dtype, loss.is_cuda) == (torch.tensor(2.0).log().bfloat16().item(), x.dtype, True)


def test_types_that_only_cudas_kernels_take():
    counts = torch.histc(torch.tensor([0, 3, 3, 1], device="cuda"), bins=4, min=0, max=4)
    assert (counts.tolist(), counts.dtype) == ([1, 1, 0, 2], torch.int64)
    x, functional = ones(1, 1, 4, 4, dtype=torch.bfloat16, requires_grad=True), torch.nn.functional
    halved = functional.interpolate(x, (2, 2), mode="bilinear", antialias=True)
    loss = functional.multi_margin_loss(halved[0, 0], torch.tensor([0, 0], device="cuda"))
    loss.backward()
    assert (loss.item(), loss.dtype, x.grad[0, 0, 0].sign().tolist()) == (0.5, x.dtype, [-1, -1, 1, 1])


@pytest.mark.parametrize("kinds", [["CUDA"], ["CPU", "CUDA"]])
def test_the_profiler_lists_the_kernels(kinds):
    with torch.profiler.profile(
        activities=[getattr(torch.profiler.ProfilerActivity, kind) for kind in kinds]
    ) as profile:
        doubled(doubled(ones(4)))
    on_gpu = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert on_gpu == ["double"] * 2
    assert "double" in profile.key_averages().table(sort_by="cuda_time_total")


def test_the_oracle_takes_tensors_on_the_simulated_gpu():
    x = torch.ones(2, 3, dtype=torch.bfloat16, device="cuda")
    hwsim.testing.assert_bits_equal(torch.full((2, 2), 3.0, device="cuda"), hwsim.matmul(x, x.T))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile(request, tmp_path, monkeypatch, mode):
    summary = request.getfixturevalue("gpu").summary
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    x = torch.arange(8.0, device="cuda")

    @torch.compile(fullgraph=True, mode=mode)
    def function(x):
        with torch.cuda.device(x.device.index):
            return doubled(x) + torch.ones(8, device=x.device)

    y = function(x)
    assert (y.tolist(), y.is_cuda) == ((2 * x + 1).tolist(), True)
    assert sorted(name[:10] for name in summary.launches) == ["double", "triton_poi"]


def test_eager_code_after_a_graph_break():
    @torch.compile(backend="eager")
    def function(x, y):
        for _ in range(1):
            torch._dynamo.graph_break()
        return torch.stack([x + y, x * y, x - y, x @ y.T])

    assert function(ones(1, 1) * 2, ones(1, 1) * 5).flatten().tolist() == [7, 10, -3, 10]


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: ones(2) + torch.ones(2), RuntimeError, "Expected all tensors to be on the same device"),
        (lambda: torch.ones(2, 2) @ ones(2, 2), RuntimeError, "Expected all tensors to be on the same device"),
        (lambda: torch.ones(2)[ones(1, dtype=int)], RuntimeError, "indices should be either on cpu"),
        (lambda: ones(2).numpy(), TypeError, "can't convert cuda:0 device type tensor to numpy"),
        (lambda: ones(2, 2, dtype=int) @ ones(2, 2, dtype=int), RuntimeError, "addmm_cuda. not implemented for 'Long'"),
        (lambda: ones(2, 3) @ ones(2, 3), RuntimeError, "shapes cannot be multiplied"),
        (lambda: torch.rand(1, device="cuda", generator=torch.Generator()), RuntimeError, "Expected a 'cuda' device"),
        (lambda: double[(1,)](torch.ones(1), ones(1), 1, 128), ValueError, "cannot be accessed from Triton"),
        (lambda: torch.empty(1 << 35, device="cuda"), torch.OutOfMemoryError, "CUDA out of memory"),
        (lambda: torch.quantize_per_tensor(ones(2), 1.0, 0, torch.qint8), hwsim.Unsupported, "quantized"),
    ],
)
def test_what_is_refused(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


def test_an_override_for_cuda_leaves_the_host_alone_and_ends_with_its_library():
    x = ones(1, 1)
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in ("neg", "mm"):
            library.impl(name, lambda first, *_: torch.full_like(first, 42), "CUDA")
        assert (x.neg().item(), (x @ x).item(), x.cpu().neg().item()) == (42, 42, -1)
    assert (x.neg().item(), (x @ x).item()) == (-1, 1)


def test_an_override_of_copy_may_fall_back_on_torchs_composite():
    def copy(*arguments):
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CompositeExplicitAutograd)
        return torch.ops.aten.copy_.default.redispatch(keys, *arguments)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("copy_", copy, "CUDA")
        assert ones(2, 2).copy_(torch.tensor([3, 4])).T.half().tolist() == [[3, 3], [4, 4]]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr"])
def test_sparse_tensors(layout):
    def results(device):
        dense = torch.tensor([[0.0, 2, 0], [3, 0, 4]], device=device)
        sparse = dense.to_sparse(layout=getattr(torch, layout))
        total = sparse.cpu().to(device).clone().add_(dense.flip(1).to_sparse(layout=sparse.layout))
        sparse.values().mul_(2)
        found = [sparse, total, sparse @ dense.T, sparse.sin().half()]
        assert {each.device.type for each in [*found, sparse.values()]} == {device}
        return [(each.layout, each.dtype, each.to_dense().tolist()) for each in found]

    assert results("cuda") == results("cpu")
    sparse = ones(2, 2).to_sparse(layout=getattr(torch, layout))
    assert doubled(sparse.values()).tolist() == [2] * 4
    sparse.values().neg_()
    with torch.cuda.stream(torch.cuda.Stream()), pytest.raises(hwsim.Hazard, match="Nothing makes"):
        sparse.sin()


def test_autocast_follows_cudas_lists():
    with torch.autocast("cuda"):
        x = ones(2, 2) @ ones(2, 2) * 6
        assert (x.dtype, x.exp().dtype, x.softmax(0).dtype) == (torch.float16, torch.float32, torch.float32)


def test_products_have_the_tensor_cores_bits(request):
    a, b = random_matrix(1, (16, 256), "f16"), random_matrix(2, (256, 16), "f16")
    x, y = (torch.from_numpy(each).cuda().requires_grad_() for each in (a, b))
    exact = hwsim.matmul(a, b)
    assert_same_bits(torch.mm(x, y, out_dtype=torch.float32).detach().cpu().numpy(), exact)
    d = torch.nn.functional.linear(x[None], y.T, y[0])[0]
    assert_same_bits(d.detach().cpu().numpy(), (exact + b[0].astype("f4")).astype("f2"))
    (x[None] @ y[None])[0].backward(x[:, :16].detach())
    assert_same_bits(x.grad.cpu().numpy(), hwsim.matmul(a[:, :16], b.T).astype("f2"))

    almost_one = ones(1, 1) + 2**-20
    assert (almost_one @ ones(1, 1)).item() == 1 + 2**-20
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    torch.backends.cuda.matmul.allow_tf32 = True
    assert (almost_one @ ones(1, 1)).item() == 1


def test_operators_count_against_the_budget():
    with hwsim.frontends.triton.simulate(budget=64) as limited:
        assert (ones(16, 16) @ ones(16, 16)).unique().tolist() == [16]
        with pytest.raises(hwsim.errors.OverBudget):
            ones(32, 8) @ ones(8, 17)
        with pytest.raises(hwsim.errors.OverBudget):
            ones(257)
    assert len(limited.summary.to_json()["past_budget"]) == 2


def test_an_empty_tensor_is_unwritten_until_an_operator_writes_it(request):
    x = torch.empty(4, 32, device="cuda")
    x[:3].fill_(1)
    assert x.T.contiguous().cpu()[:, 3].isnan().all()
    assert "128 of the 512 bytes that reach the host" in str(request.getfixturevalue("gpu").summary)
    at = torch.empty(2, dtype=torch.int64, device="cuda")
    at[0] = x.data_ptr()
    follow[(1,)](at.clone(), x[3])
    with pytest.raises(hwsim.Hazard, match="came from bytes of a tensor of 16 bytes"):
        follow[(2,)](at.clone(), x[3])


@pytest.mark.parametrize("use", [doubled, torch.neg, torch.clone, lambda x: x[None] @ x[:, None]])
def test_a_side_stream_must_wait(use):
    side, x = torch.cuda.Stream(), ones(8)
    with torch.cuda.stream(side):
        with pytest.raises(hwsim.Hazard, match="aten::fill_ wrote in the legacy stream"):
            use(x)
        side.wait_stream(torch.cuda.default_stream())
        y = use(x)
    with pytest.raises(hwsim.Hazard, match="Nothing makes the legacy stream wait"):
        y.sum()
    side.record_event().synchronize()
    assert y.abs().min().item() > 0


@pytest.mark.parametrize("cure", [None, "record_stream", "wait first", "wait after the free", "keep", "too large"])
@pytest.mark.parametrize("use", [doubled, torch.neg])
def test_a_freed_tensors_memory_goes_to_its_own_streams_next(use, cure):
    main, side, x = torch.cuda.current_stream(), torch.cuda.Stream(), ones(8)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        y = use(x)
    kept = x if cure == "keep" else None
    if cure == "record_stream":
        x.record_stream(side)
    if cure == "wait first":
        main.wait_stream(side)
    del x
    new = torch.empty(129 if cure == "too large" else 128, device="cuda")
    with torch.cuda.stream(side):
        y = y + 1  # other streams do not get that memory
    if cure == "wait after the free":
        main.wait_stream(side)
    if cure:
        assert new.fill_(3)[0].item() == 3
        assert kept is None or kept.sum().item() == 8
    else:
        with pytest.raises(hwsim.Hazard, match=r"aten::fill_ writes .* has been freed.* Call record_stream"):
            new.fill_(3)


def test_events_tell_the_simulations_time():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    with pytest.raises(ValueError, match="must be recorded"):
        start.elapsed_time(end)
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(torch.cuda.current_stream().record_event())
    end.record()
    assert start.elapsed_time(end) == -end.elapsed_time(start) > 0


def test_dynamo_takes_the_devices_properties_for_constants():
    @torch.compile(backend="eager", fullgraph=True)
    def function(x):
        return x * torch.cuda.get_device_properties(x.device).warp_size

    assert function(ones(1)).item() == 32
    assert isinstance(torch.cuda.get_device_properties(), torch.cuda._CudaDeviceProperties)
    assert not dataclasses.is_dataclass(torch.cuda.get_device_properties())


def test_streams_may_share_a_tensor_by_parts():
    x = ones(3, 4, 6)
    torch.cuda.synchronize()
    for part in (x[:, :2, ::2], x[:, :2, 1::2], x[:, 2:].permute(2, 0, 1)):
        with torch.cuda.stream(torch.cuda.Stream()):
            part += 1
    with pytest.raises(hwsim.Hazard), torch.cuda.stream(torch.cuda.Stream()):
        x[2, 3, 5].neg()


@pytest.mark.parametrize("seed", range(20))
def test_a_views_bytes_are_its_own(seed):
    random = np.random.default_rng(seed)
    whole = np.arange(4 * 5 * 6 * 2).reshape(4, 5, 6, 2)
    view = whole[tuple(slice(random.integers(2), None, random.integers(1, 3)) for _ in range(3))]
    strides = [stride // whole.itemsize for stride in view.strides[:3]]
    order = random.permutation(3)
    rows = Rows.strided(int(view.min()), 2, np.take(view.shape, order).tolist(), np.take(strides, order).tolist())
    assert np.flatnonzero(rows.contain(np.arange(300))).tolist() == sorted(view.flat)


def test_backward_follows_the_streams_of_forward():
    x, side = ones(3, requires_grad=True), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x * 3
    torch.cuda.current_stream().wait_stream(side)
    (y * y).sum().backward()
    assert x.grad.tolist() == [18] * 3


def test_a_copy_that_does_not_block_needs_a_wait():
    host = (ones(4) * 3).to("cpu", non_blocking=True)
    back = host.cuda(non_blocking=True)
    assert (host.is_pinned(), host.isnan().all()) == (True, True)
    assert (back.tolist(), host.tolist()) == ([3] * 4, [3] * 4)


def test_a_graph_runs_at_each_replay_and_not_before():
    x, total, graph, side = ones(2, 2), ones(2, 2), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            drawn = torch.rand(4, device="cuda")
        y = doubled(x @ x + 1).clone()
        total += y
        torch.cuda.current_stream().wait_stream(side)
    assert (total.tolist(), y.isnan().all()) == ([[1, 1]] * 2, True)
    graph.replay()
    first = drawn.clone()
    x.fill_(2)
    graph.replay()
    assert (y[0, 0].item(), total[0, 0].item(), torch.equal(first, drawn)) == (18, 1 + 6 + 18, False)


def test_a_graph_cannot_capture_a_wait_and_finds_a_stale_pointer():
    x, graph = ones(4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled(x)
    del x
    with pytest.raises(hwsim.Fault, match="has been freed"):
        graph.replay()
    with torch.cuda.stream(torch.cuda.Stream()):
        (graph := torch.cuda.CUDAGraph()).capture_begin()
        with pytest.raises(RuntimeError, match="operation not permitted when stream is capturing"):
            ones(1).item()
        with pytest.raises(RuntimeError, match="previous error during capture"):
            graph.capture_end()


def test_the_gpus_generator_is_its_own():
    def drawn(draws_on_the_host):
        torch.manual_seed(5)
        torch.rand(draws_on_the_host)
        return torch.rand(3, device="cuda").tolist(), torch.dropout(ones(64), 0.5, True).tolist(), torch.rand(1).item()

    assert drawn(0)[:2] == drawn(9)[:2]
    assert drawn(0)[2] == torch.rand(1, generator=torch.Generator().manual_seed(5)).item() != drawn(0)[0][0]
    assert torch.cuda.get_rng_state().view(torch.int64).tolist() == [5, 8]


def test_storages_and_counters():
    before = torch.cuda.memory_allocated()
    x = torch.arange(200.0, device="cuda")
    assert torch.cuda.memory_allocated() - before == 1024
    twin = copy.deepcopy(x)
    x.untyped_storage().resize_(0)
    assert torch.cuda.memory_allocated() - before == 1024
    x.untyped_storage().resize_(800).copy_(twin.untyped_storage())
    assert (x[199].item(), torch.from_dlpack(x)[5].item(), x.__dlpack_device__()) == (199, 5, (2, 0))
    assert torch.add(x, 1, out=torch.empty(0, device="cuda"))[199].item() == 200


def test_a_small_model_trains_as_on_the_cpu():
    def trained(device):
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
        model = torch.nn.Sequential(torch.nn.Conv1d(4, 4, 1), torch.nn.BatchNorm1d(4), layer, torch.nn.RMSNorm(8))
        x, optimiser = torch.randn(3, 4, 8).to(device), torch.optim.SGD(model.to(device).parameters(), 0.1, 0.9)
        for _ in range(2):
            optimiser.zero_grad()
            (model(x) * x).mean().backward()
            optimiser.step()
        return [each.detach().cpu() for each in model.parameters()]

    torch.testing.assert_close(trained("cuda"), trained("cpu"))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers(kind):
    def gradients(device):
        torch.manual_seed(0)
        layer, x = getattr(torch.nn, kind)(3, 4).to(device), torch.randn(5, 2, 3).to(device)
        return [each.cpu() for each in torch.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))]

    torch.testing.assert_close(gradients("cuda"), gradients("cpu"))


@pytest.mark.long
def test_a_sample_of_torchs_own_cases():
    pytest.importorskip("expecttest")
    from tests.frontends import opinfo

    names = ["addmm", "conj", "index_put", "native_batch_norm", "native_layer_norm", "resize_", "softmax", "vdot"]
    assert {fate for _, fate in opinfo.fates(names)} == {opinfo.AGREES, opinfo.REFUSED}
