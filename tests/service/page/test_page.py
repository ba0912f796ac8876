import time

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.cells import post, post_bulk, update
from harness.processes import Service

QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(need):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=QUIET_BROWSER)


@pytest.fixture
def page(browser):
    """A page that fails the test if a script throws, or anything is fetched from elsewhere."""
    opened, trouble = browser.new_page(), []
    opened.on("pageerror", lambda error: trouble.append(error))
    opened.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or trouble.append(r.url))
    yield opened
    opened.close()
    assert trouble == []


def test_the_riskiest_of_10000_cells_is_shown_behind_a_key(start, page):
    service = start(Service(api_key="key"))
    for first in range(0, 10_000, 2000):
        post_bulk(service, [update(0, 25, cell_id=f"calm-{first + n}") for n in range(2000)])
    hostile = '<img src=x onerror="throw 1">&'
    post_bulk(service, [update(0, 7000, cell_id=hostile)])

    assert page.goto(service.url).status == 401
    for key in ("wrong", "key"):
        page.fill("#key", key)
        page.press("#key", "Enter")
        expect(page.locator("#problem")).to_have_text(
            "" if key == "key" else "That key was refused."
        )
    expect(page.locator("#totals")).to_have_text("10,001 cells, 1 flagged")
    expect(page.locator("#cell-rows td").first).to_have_text(hostile)
    expect(page.locator("#cell-name")).to_have_text(hostile)
    expect(page.locator("#cell-flag")).to_have_text("now")
    expect(page.locator("img")).to_have_count(0)

    page.locator("#cell-rows tr").nth(1).click()
    expect(page.locator("#cell-flag")).to_have_text("not expected")
    expect(page.locator("#cell-advice")).to_have_text("no barring")
    page.fill("#find", "nowhere")
    page.press("#find", "Enter")
    expect(page.locator("#cell-name")).to_have_text("nowhere: no such cell")


def test_earlier_forecasts_are_drawn_against_what_came(service, new_id, page):
    cell_id = new_id()
    post(service, cell_id, update(0, 6000))
    page.goto(f"{service.url}/?cell={cell_id}")
    counts = page.locator("path.counts").first
    for updates in range(1, 4):
        page.wait_for_function(
            "([path, n]) => document.querySelector(path)?.getAttribute('d').split('M').length > n",
            arg=["path.counts", updates],
        )
        post(service, cell_id, update(5900 + updates * 100, 6000 + updates * 100))
    expect(counts).to_be_visible()
    for kind in ("earlier", "forecast", "band"):
        assert page.locator(f"path.{kind}").first.get_attribute("d").count(",") >= 100


def test_the_timing_advance_form_shows_the_answer_or_the_refusal(service, page):
    held = {"ta_index": 12, "rsrp_dbm": -91, "age_s": 40}
    body = {"rsrp_dbm": -97.5, "history": [held], "scs_khz": 15, "cell_radius_m": 2500}
    expected = service.post("/ta/predict", json=body).json()["ta_index"]
    page.goto(service.url)
    page.click("#ta-form button")
    expect(page.locator("#ta-answer")).to_contain_text(f"Use TA {expected} ")
    page.fill("[name=rsrp]", "20")
    page.click("#ta-form button")
    expect(page.locator("#ta-answer")).to_contain_text("rsrp_dbm: should be")


def test_it_follows_the_colour_scheme(service, page):
    page.goto(service.url)
    for scheme, colour in (("light", "rgb(244, 245, 247)"), ("dark", "rgb(17, 21, 27)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_overdue_devices_come_first(start, page):
    service, now = start(Service()), time.time()
    uplinks = [
        {
            "device_id": name,
            "time": last - 600 * age,
            "fcnt": 20 - age,
            "sf": 9,
            "payload_bytes": 10,
        }
        for name, last in (("alive", now), ("silent <b>", now - 86400))
        for age in range(10)
    ]
    service.post("/devices/uplinks", json={"uplinks": uplinks})
    page.goto(service.url)
    expect(page.locator("#device-rows td:first-child")).to_have_text(["silent <b>", "alive"])
    expect(page.locator("#devices-overdue")).to_have_text("1")
    expect(page.locator("#device-rows tr").last).to_contain_text("in 10 minutes")
