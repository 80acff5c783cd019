"""The page, in a real Chromium that is offline."""

import shutil

import numpy as np
import pytest

import hwsim
from hwsim.warpgroup import Descriptor
from tests.support import cli

TITLE = "</title><b>@@DATA@@ & co</b>"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, tmp_path):
    cli("explore", "--out", tmp_path / "it.html", "--title", TITLE)
    page, events = browser.new_page(offline=True, viewport={"width": 1400, "height": 1500}), []
    page.on("pageerror", lambda error: events.append(error))
    page.on("request", lambda request: events.append(request.url))
    page.goto((tmp_path / "it.html").as_uri())
    yield page
    assert events == [(tmp_path / "it.html").as_uri()]


def test_its_addresses_and_decoding_equal_the_models(page):
    rng = np.random.default_rng(0)
    for i, bits in enumerate(rng.integers(0, 2**64, 120, np.uint64).tolist()):
        type, major = (("f16", "MN"), ("f16", "K"), ("tf32", "K"), ("s8", "K"), ("b1", "K"))[i % 5]
        width, text = (
            hwsim.numerics.format_of(type).bits,
            (f"{bits:#_X}ULL", str(bits - 2**64 * (bits >> 63)), f" {bits} ")[i % 3],
        )
        address = f"addressOf(decode({text!r}), {major!r}, {width}, row, k)"
        script = f"range(72).map(row => range({256 // width}).map(k => {address}))"
        assert page.evaluate(script) == Descriptor.from_bits(text).addresses((72, 256 // width), type, major).tolist()


def test_every_instruction_shows_the_models_holder(page):
    for opcode in page.evaluate("Object.keys(model.instructions)"):
        page.select_option("#instruction", opcode)
        page.evaluate("select({name: 'a', row: 5, col: 3})")
        place = hwsim.instruction(opcode).layout("a").locate(5, 3)[0]
        assert f"thread {place.thread} (warp 0, lane {place.thread}), register {place.register}," in page.inner_text(
            "#readout"
        )


def test_pointing_pasting_and_the_keyboard(page):
    assert page.inner_text("h1") == page.title() == TITLE
    page.hover("#a", position={"x": 26 + 24 * 8 + 5, "y": 16 + 13 + 5})
    assert "A[1, 8]" in page.inner_text("#readout")
    assert "shared memory 0x480, bank 0" in page.inner_text("#readout")
    page.fill("#descriptor-a", "0xC000000800080000")
    assert "shared memory 0x30, bank 12" in page.inner_text("#readout")
    page.fill("#descriptor-b", "nonsense")
    assert "no descriptor" in page.inner_text("#meaning-b")
    for key in ("Tab", "Tab", "Tab", "PageDown", "ArrowDown", "End"):
        page.keyboard.press(key)
    assert page.inner_text("#readout").startswith("D[9, 15]\n  thread 7 (warp 0, lane 7), register 7")
    assert "column 15 of B: the 16 bytes at 0x4be0, 0x4bf0" in page.inner_text("#readout")
    light = page.screenshot()
    page.emulate_media(color_scheme="dark")
    assert page.screenshot() != light
