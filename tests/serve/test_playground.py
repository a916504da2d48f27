"""The playground in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from servers import Server, until

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, server):
    page, complaints, addresses = browser.new_page(), [], []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: "Failed to load" in message.text or complaints.append(message.text))
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(server.url)
    expect(page.get_by_label("Prompt")).to_be_focused()
    yield page
    page.close()
    assert complaints == []
    assert all(address.startswith("http://127.0.0.1:") for address in addresses)


def write(page):
    page.keyboard.press("Control+Enter")
    for outcome in page.locator(".outcome").all():
        expect(outcome).to_contain_text("tokens in")


def test_strategies_run_side_by_side_by_keyboard_alone(page, local):
    prompt = "<img src=x onerror=alert(1)> 😀"
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(prompt)
    write(page)
    specs = [spec.input_value() for spec in page.locator(".spec").all()]
    expected = [local("plain").generate(prompt, spec, max_new_tokens=96, candidates=8)[0] for spec in specs]
    assert page.locator(".text").all_text_contents() == [prompt + out.text for out in expected]
    assert page.locator("img").count() == 0
    assert len({card.bounding_box()["y"] for card in page.locator("article").all()}) == 1

    contrastive = page.locator("article").nth(1)
    for _ in range(12):
        if not contrastive.locator(".text:focus").count():
            page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    assert contrastive.locator("th").all_text_contents() == ["Candidate", "Confidence", "Penalty"]
    weights = [f"{value:.3f}" for one in expected[1].candidates[1] for value in (one.confidence, one.penalty)]
    assert contrastive.locator("td:not(:first-child)").all_text_contents() == weights
    assert contrastive.locator("tr.chosen").count() == 1


def test_repeats_are_highlighted_as_the_text_streams(browser):
    with Server("--model", "distilbert/distilgpt2") as server:
        page = browser.new_page()
        page.goto(server.url)
        page.get_by_label("New tokens").fill("900")
        page.get_by_label("Prompt").fill("One two three four. One two three four. One two")
        page.get_by_role("button", name="Write").click()
        greedy, _, auto = page.locator("article").all()
        expect(greedy.locator(".repeat").nth(20)).to_be_visible()
        page.keyboard.press("Escape")
        expect(greedy.locator(".outcome")).to_have_text("Stopped.")
        assert greedy.locator(".token").first.get_attribute("class") == "token"
        assert auto.locator(".repeat").count() < greedy.locator(".repeat").count()
        until(lambda: server.metric("running") == 0)
        assert server.metric("abandoned_total") >= 1


def test_a_bad_spec_is_explained_in_its_own_column(page):
    page.locator(".spec").first.fill("gready")
    page.keyboard.press("Enter")
    expect(page.locator(".outcome").first).to_contain_text("Did you mean 'greedy'?")
    expect(page.locator(".outcome").last).to_contain_text("tokens in")


def test_the_slider_goes_through_a_diffusion_runs_drafts(page, local):
    page.get_by_label("Model").select_option("diffusion")
    page.get_by_label("Seed").fill("2")
    page.get_by_label("Words").fill("5")
    write(page)
    [out] = local("diffusion").generate(seed=2, length=5, trace=True)
    assert len(out.trace) > 2
    for draft in reversed(out.trace):
        assert page.locator(".text").text_content() == "".join(draft)
        page.get_by_role("slider").press("ArrowLeft")


def test_a_picture_is_captioned(page, local, folders):
    file = f"{folders['captions']}/../pictures/red0.png"
    page.get_by_label("Model").select_option("captions")
    page.get_by_label("Picture").set_input_files(file)
    page.get_by_label("Seed").fill("2")
    write(page)
    assert page.locator(".text").text_content().strip() == local("captions").generate(image=file, seed=2)[0].text


def test_restyling_is_a_diff(page):
    page.get_by_label("Model").select_option("style")
    page.get_by_label("Write in the style").select_option("sweet")
    page.get_by_label("Prompt").fill("the soup was awful today .")
    write(page)
    assert (
        page.locator(".text").inner_html()
        == 'the soup was <del class="">awful</del> <ins class="">lovely</ins> today .'
    )


def test_nothing_overflows_a_phone(page):
    page.set_viewport_size({"width": 340, "height": 700})
    write(page)
    page.locator(".token:not(:empty)").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert len({card.bounding_box()["x"] for card in page.locator("article").all()}) == 1


def test_the_page_asks_for_the_key(page, folders):
    with Server("--model", folders["plain"], key="sesame") as server:
        page.goto(server.url)
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type("sesame\n")
        expect(page.get_by_label("Prompt")).to_be_focused()
        write(page)
