"""The report in headless Chromium. Every test also fails on a request or a console error."""

import pytest
from playwright.sync_api import expect

from benchmarks.report import chromium
from lighteval_batch.analysis.report.page import render
from lighteval_batch.results.latest import find_results
from tests.support.report import HOSTILE, gpu_usage, sample, write_run, write_stopped

pytestmark = pytest.mark.browser
HOSTILE_NAME = "<img src=x onerror=alert(1)>"


def tasks(right_below):
    picks = [
        sample(
            n,
            f"Is {n} (a number) small?",
            {"acc": int(n < right_below)},
            logprobs=[-1.5, -2.5] if n < right_below else [-2.5, -1.5],
            truncated_tokens_count=3 * (n == 24),
        )
        for n in range(25)
    ]
    said = {"text": [HOSTILE], "reasonings": [HOSTILE], "finish_reasons": ["stop"]}
    cut = {"text": ["And so"], "reasonings": ["A zebra, maybe"], "finish_reasons": ["length"]}
    says = [
        sample(HOSTILE, HOSTILE, {HOSTILE: 1}, {"choices": [HOSTILE]}, **said),
        sample(1, "Which animal?", {HOSTILE: 0}, **cut),
    ]
    return {"pick|1": picks, f"say{HOSTILE_NAME}|0": says}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for step, right_below in (100, 18), (200, 22):
        name = f"{HOSTILE_NAME}step-{step}"
        write_run(folder, name, tasks(right_below), **gpu_usage(device=HOSTILE))
    (folder / "report.html").write_bytes(render(find_results(str(folder))).html)
    return folder / "report.html"


@pytest.fixture
def page(browser, file):
    page, requests, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(file.as_uri())
    shows(page, "25 of 25")
    yield page
    page.close()
    assert requests == [file.as_uri()] and not errors


def shows(page, count):
    expect(page.locator("#count")).to_contain_text(count)


def test_filters_combine(page):
    page.check("#wrong")
    shows(page, "7 of 25")
    page.check("#flipped")
    shows(page, "4 of 25")
    page.select_option("#second", label="No other")
    page.select_option("#first", index=1)
    shows(page, "3 of 25")
    expect(page.locator("#flipped")).to_be_disabled()
    page.check("#truncated")
    shows(page, "1 of 25")
    expect(page.locator("article")).to_contain_text("truncated by 3 tokens")
    page.uncheck("#truncated")
    page.check("#cutOff")
    shows(page, "0 of 25")
    page.select_option("#task", label="All tasks")
    shows(page, "1 of 27")


def test_search_is_literal_and_reads_thoughts_but_not_shots(page):
    page.select_option("#task", label="All tasks")
    for text, count in ("2 (A NUMBER", "3 of 27"), ("A shot", "0 of 27"), ("zebra", "1 of 27"):
        page.fill("#search", text)
        shows(page, count)
    expect(page.locator("details mark").first).to_be_visible()


def test_two_models_stand_side_by_side(page):
    page.check("#flipped")
    shows(page, "4 of 25")
    first, second = page.locator("article").first.locator(".side").all()
    expect(first.locator("h4")).to_contain_text("step-100wrong")
    expect(second.locator("h4")).to_contain_text("step-200right")
    expect(first.locator(".top td")).to_have_text(["no", "-1.5000"])
    expect(second.locator(".top td")).to_have_text(["yesgold", "-1.5000"])
    left, right = first.bounding_box(), second.bounding_box()
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]


def test_the_keyboard_is_enough(page):
    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus-visible").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    for key, shown in ("n", "11 to 20"), ("n", "21 to 25"), ("n", "21 to 25"), ("p", "11 to 20"):
        page.keyboard.press(key)
        shows(page, shown)
    tab_to('a[data-task="1"]')
    page.keyboard.press("Enter")
    shows(page, "2 of 2 ")
    page.keyboard.type("/animal")
    shows(page, "1 of 2 ")
    tab_to("#cutOff")
    page.keyboard.press("Space")
    expect(page.locator("#cutOff")).to_be_checked()
    tab_to("summary")
    page.keyboard.press("Enter")
    expect(page.get_by_text("A zebra, maybe").first).to_be_visible()


def test_colours_follow_the_system_unless_chosen(page):
    def is_dark():
        colours = page.evaluate(
            "['backgroundColor', 'color'].map(name => getComputedStyle(document.body)[name])"
        )
        background, text = (int(colour[4:].partition(",")[0]) for colour in colours)
        assert abs(background - text) > 150
        return background < text

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.select_option("#scheme", "light")
    assert not is_dark()


def test_hostile_text_stays_text(page):
    page.select_option("#task", index=1)
    page.fill("#search", "<img")
    shows(page, "1 of 2 ")
    assert page.locator("article pre").all_text_contents().count(HOSTILE) == 7
    for part in "#scores", "#legend", "#timeline":
        expect(page.locator(part)).to_contain_text(HOSTILE_NAME)
    assert page.locator("img").count() == 0 and page.title() == "Evaluation report"
    policy = page.locator("meta[http-equiv]").get_attribute("content")
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy


def test_an_estimate_is_a_hollow_point(browser, tmp_path):
    write_stopped(tmp_path, "step-1", 5, 20)
    write_stopped(tmp_path, "step-2", 6)
    with browser.new_page(offline=True) as page:
        page.set_content(render(find_results(str(tmp_path))).html.decode())
        stopped, whole = (page.locator("#chart circle").nth(n) for n in (0, 1))
        expect(stopped).to_contain_text("~0.5, stopped early at 40 of 200 samples, 95% interval")
        expect(stopped).to_have_css("fill", "rgb(255, 255, 255)")
        expect(whole).not_to_have_css("fill", "rgb(255, 255, 255)")


def test_the_curve_rises_and_the_shards_follow_each_other(page):
    early, late = (point.bounding_box() for point in page.locator("#chart circle").all())
    assert early["x"] < late["x"] and early["y"] > late["y"]
    page.select_option("#curve", index=1)
    assert len({point.get_attribute("cy") for point in page.locator("#chart circle").all()}) == 1
    starts = [bar.get_attribute("x") for bar in page.locator("#timeline .loading").all()]
    assert starts == ["0.0%", "50.0%"] * 2
