"""The report and the story, in a real Chromium that is offline."""

from dataclasses import replace

import numpy as np
import pytest

import hwsim
from hwsim.findings import Frame
from hwsim.frontends.session.report import Event
from hwsim.frontends.session.session import Session
from hwsim.frontends.session.settings import Settings
from tests.ptx.test_compiled import BLACKWELL, KERNELS

pytestmark = pytest.mark.filterwarnings("ignore::hwsim.HwsimWarning")

HOSTILE = "</code><script>document.title = 'ran'</script><img src=x> &amp; " + "wide" * 60
SOURCE = ["tile[32 * t] = t;", f"x = tile[32 * (t ^ 32)];  // {HOSTILE}", "if (x > 99) __trap();"]
PTX = """.version 8.7
.target sm_90
.address_size 64
.visible .entry racy() {{
.shared .align 4 .b8 tile[8192]; .reg .pred p; .reg .b32 t, x, at;
.loc 1 1 0
mov.u32 t, %tid.x; mov.u32 at, tile; mad.lo.u32 at, t, 128, at; st.shared.u32 [at], t;
.loc 1 2 0
xor.b32 t, t, 32; mov.u32 at, tile; mad.lo.u32 at, t, 128, at; ld.shared.u32 x, [at];
setp.lt.u32 p, x, 100; @p bra END;
.loc 1 3 0
trap;
END: ret;
}}
.file 1 "{}"
"""


def launch_in(session, name, kernel, **arguments):
    with session.turn(name) as turn:
        session.launch(kernel, turn, **arguments)


def exercise_of(built):
    exercises = []
    built.job.launch(on_exercise=exercises.append)
    return exercises[0]


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    source = tmp_path_factory.mktemp("pages") / "<b>it&.cu"
    source.write_text("\r\n".join(SOURCE), "utf-8-sig")
    session = Session(Settings.of(checks="warn", keeps_exercises=True))
    launch_in(session, "racy<int>", hwsim.ptx.load(PTX.format(source)), block=64)
    for name, built in (("wgmma", KERNELS["triton_gemm_bf16"]), ("tcgen05", BLACKWELL["triton_sm100_gemm"])):
        session.report.add(Event("launch", name))
        session.report.add(Event("exercise", name, exercise=exercise_of(built)))
    return session.summary


@pytest.fixture(scope="module")
def story():
    arrays, launch = KERNELS["triton_gemm_sm80"].job.launch(trace=True)
    return launch.why(arrays["d"], (3, 5), **{HOSTILE: arrays["a"], "b": arrays["b"]})


@pytest.fixture(params=[320, 375, 1280])
def opened(request, tab, tmp_path):
    """Once the test is over, everything is unfolded, and must still fit the window."""

    def open_page(page):
        page.save(tmp_path / "it.html")
        tab.set_viewport_size({"width": request.param, "height": 700})
        tab.goto((tmp_path / "it.html").as_uri())
        return tab

    yield open_page
    tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert tab.evaluate("document.documentElement.scrollWidth") <= request.param
    assert tab.locator("script, img, link").count() == 0


def focused(page):
    return page.evaluate("document.activeElement.textContent")


def tab_to(page, words):
    for _ in range(40):
        page.keyboard.press("Tab")
        if focused(page).startswith(words):
            return
    pytest.fail(f"The keyboard does not reach {words}.")


def test_a_keyboard_goes_from_a_finding_to_its_lines_and_on_to_a_multiply(opened, summary):
    page = opened(hwsim.viz.report_page(summary))
    assert page.locator(".line.error code").all_text_contents() == SOURCE[:2]
    assert page.locator(".line.unrun code").all_text_contents() == SOURCE[2:]
    assert page.get_by_text("A 32-way bank conflict").count() == 2
    tab_to(page, "<b>it&.cu:2")
    page.keyboard.press("Enter")
    assert page.locator(":target code").text_content() == SOURCE[1]
    for words in ("wgmma 1 launch", "B, MN-major in shared memory, through 0x4000004002000c40"):
        tab_to(page, words)
        page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    assert page.locator(":focus svg").is_visible()
    assert "The footprint of 128 x 16 bf16, MN-major" in focused(page)
    assert page.get_by_text("D, in tensor memory").count() == 1


def test_a_story_shows_its_inputs_and_its_layouts(opened, story):
    page = opened(hwsim.show(story))
    assert page.locator("ul li").all_text_contents() == [f"row 3 of {HOSTILE}", "column 5 of b"]
    tab_to(page, "D, in registers")
    page.keyboard.press("Enter")
    assert page.locator("details[open] svg").is_visible()


def test_in_a_notebook_a_story_has_a_frame_of_its_own(tab, story):
    tab.set_content(story._repr_html_())
    assert tab.frame_locator("iframe").locator("h1").text_content() == story.headline
    assert tab.locator("style").count() == 0


@pytest.mark.long
def test_the_page_of_a_thousand_different_kernels_stays_small(tmp_path):
    source, gemm = tmp_path / "long.cu", exercise_of(KERNELS["triton_gemm_bf16"])
    source.write_text(f"{'x' * 100}\n" * 200)
    session = Session(Settings.of())
    for number in range(1000):
        lines = {Frame(str(source), line): bool(line % 7) for line in range(1, 200)}
        multiplies = {
            multiply: {each._replace(descriptor=each.descriptor.advance(bytes=16 * number)): None for each in operands}
            for multiply, operands in gemm.multiplies.items()
        }
        session.report.add(Event("launch", f"k{number}"))
        session.report.add(Event("exercise", f"k{number}", exercise=replace(gemm, lines=lines, multiplies=multiplies)))
    html = hwsim.viz.report_page(session.summary).html
    assert len(html.encode()) < 5_000_000
    assert np.all([f"<b>k{number}</b>" in html for number in range(1000)])
