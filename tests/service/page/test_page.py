"""The live page in Chromium, on a network whose cells are fed as a base station feeds them."""

import re
import signal
import subprocess
import threading
import time
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from harness.cells import post, post_bulk, update
from harness.processes import SLOTCAST, Process, Service, clean_environment, slotcast, wait_until

HOSTILE = '<img src=x onerror="throw 1">&amp; #?/..'
NORTH, SOUTH = (f"operator-1/region-west/site-0042/sector-{side}" for side in ("North", "South"))
CALM, BURST = 1000, 6600  # where in `update`'s counts a cell is calm, and congested
PERIOD_SLOTS = 9000  # after which those counts repeat
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}


class Network(Service):
    """A service, and a thread that posts the next second of each of its `feeds` every second."""

    def __init__(self):
        super().__init__(api_key="key", read_key="read", stale_after_s=4)
        self.feeds, self._next_slot = {}, {}
        self._closing, self._posting = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._keep_feeding)

    def feed(self, cell_ids, at, past=(0, 0), **fields):
        """The cells have counts `past` behind them, and then stay as they are at slot `at`."""
        with self._posting:
            if past[1]:
                post_bulk(self, [update(*past, cell_id=each, **fields) for each in cell_ids])
            self._next_slot |= dict.fromkeys(cell_ids, past[1])
            self.feeds |= dict.fromkeys(cell_ids, update(at, at + 200, **fields))

    def silence(self, *cell_ids):
        with self._posting:
            for cell_id in cell_ids:
                del self.feeds[cell_id]

    def _keep_feeding(self):
        while not self._closing.wait(1):
            with self._posting:
                bodies = [
                    body | {"cell_id": cell_id, "start_slot": self._next_slot[cell_id]}
                    for cell_id, body in self.feeds.items()
                ]
                post_bulk(self, bodies)
                self._next_slot |= {each["cell_id"]: each["start_slot"] + 200 for each in bodies}

    def __enter__(self):
        super().__enter__()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
        super().__exit__()


def add_devices(service):
    """57 that send every ten minutes and lose one frame in five. The last 14 stopped a day ago."""
    now = time.time()
    uplinks = [
        {
            "device_id": f"meter-{n:02}",
            "time": now - 600 * age - 86400 * (n >= 43),
            "fcnt": 100 - age,
            "sf": 9,
            "payload_bytes": 10,
            **({"name": "Boiler <b>room</b>"} if n == 56 else {}),
        }
        for n in range(57)
        for age in range(31)
        if age % 5 != 2
    ]
    assert service.post("/devices/uplinks", json={"uplinks": uplinks}).is_success


@pytest.fixture(scope="module")
def network():
    with Network() as running:
        running.feed([NORTH, SOUTH], CALM, past=(0, 6000))
        running.feed([HOSTILE], BURST, past=(0, BURST), horizon_slots=1)
        add_devices(running)
        yield running


@pytest.fixture
def cells(network):
    """Like `network.feed`, for cells that are deleted after the test."""
    added = []
    yield lambda cell_ids, *a, **k: (added.extend(cell_ids), network.feed(cell_ids, *a, **k))
    network.silence(*network.feeds.keys() & added)
    for cell_id in added:
        network.delete(f"/cells/{cell_id}")


def with_read_key(page):
    page.add_init_script("location.host && sessionStorage.setItem('slotcast-key', 'read')")
    return page


@pytest.fixture(scope="module")
def shared_tab(browser):
    return with_read_key(browser.new_page())


@pytest.fixture
def tab(shared_tab):
    """Like `page`, at a fraction of the cost."""
    yield shared_tab
    errors = shared_tab.page_errors()
    shared_tab.unroute_all(behavior="ignoreErrors")
    shared_tab.goto("about:blank")
    assert errors == []


def visit(page, service, query=""):
    page.goto(f"{service.url}/{query}")
    return page


def fact(page, panel, term):
    return (
        page.locator(f"#{panel} .facts div").filter(has_text=re.compile(f"^{term}")).locator("dd")
    )


def names(page, kind="cell"):
    return page.locator(f"#{kind}-rows a")


def test_it_asks_for_a_key_and_shows_users_text_as_text(network, page):
    assert page.goto(network.url).status == 401
    for key in ("wrong", "read"):
        expect(page.locator("#key")).to_be_focused()
        page.keyboard.type(key)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.get_by_text("That key was refused.")).to_be_visible(visible=key == "wrong")
    for place in ("#cell-name", "#flagged-names", "#cell-rows", "#happened"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    expect(page.locator("#device-rows")).to_contain_text("Boiler <b>room</b>")
    expect(page.locator("img, b")).to_have_count(0)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 27)")


def test_silent_cells_are_counted_and_listed(network, cells, tab):
    cell_ids = [f"cell-{n:03}" for n in range(297)]
    cells(cell_ids, CALM)
    visit(tab, network)
    expect(tab.locator("#totals")).to_have_text("300 cells, 1 flagged, 0 silent")
    network.silence(*cell_ids[-50:])
    tab.get_by_role("link", name="50 silent cells").click()
    expect(names(tab)).to_have_text(cell_ids[-50:])
    expect(tab.locator("#happened")).to_contain_text("went silent")
    tab.locator("#cells").get_by_role("button", name="All").click()
    expect(tab.locator("#cells .shown")).to_have_text("The first 100 of 300.")
    tab.locator("#cells").get_by_role("button", name="Show more").click()
    expect(names(tab)).to_have_count(200)


def test_a_feed_that_stops_in_a_burst_has_its_flag_and_advice_withdrawn(network, cells, tab):
    cells(["stops"], BURST, past=(0, BURST), barring={"pass_probability": 1})
    visit(tab, network, "?cell=stops")
    expect(fact(tab, "cell", "Congestion")).to_have_text("now")
    expect(fact(tab, "cell", "Advice")).to_contain_text("pass ")
    network.silence("stops")
    expect(fact(tab, "cell", "State")).to_have_text(re.compile(r"no data for \d+ s"))
    assert not re.search(r"now|pass|%", tab.inner_text("#cell-facts"))
    expect(tab.locator("#cell .danger, #cell path.forecast")).to_have_count(0)
    expect(tab.locator("#flagged-names")).not_to_contain_text("stops")
    expect(tab.locator("#episode-rows")).to_contain_text("when data stopped")


def test_the_link_to_the_cell_that_opened_by_itself_opens_the_same_cell(network, cells, tab):
    visit(tab, network)
    tab.locator("#cell-rows tr", has_text=HOSTILE).click()
    link = tab.url
    cells(["!first"], BURST, past=(0, BURST + 200))
    tab.goto("about:blank")
    tab.goto(link)
    expect(names(tab).first).to_have_text("!first")
    expect(tab.locator("#cell-name")).to_have_text(HOSTILE)


def test_search_filters_by_any_part_in_any_case_and_names_are_whole(network, tab):
    visit(tab, network).get_by_label("Search cells").fill("SITE-0042/sEc")
    expect(names(tab)).to_have_text([NORTH, SOUTH])
    assert tab.eval_on_selector("#cells .scroll", "list => list.scrollWidth <= list.clientWidth")
    tab.get_by_label("Search cells").fill("nowhere")
    expect(tab.locator("#cells .shown")).to_have_text("None match.")
    tab.goto(f"{network.url}/?cell=nowhere")
    expect(tab.locator("#cell .notice").first).to_contain_text("No such cell")


def test_every_overdue_device_is_listed_and_one_opens(network, tab):
    visit(tab, network)
    expect(names(tab, "device")).to_have_count(57)
    expect(names(tab, "device").first).to_have_text("meter-43")
    expect(tab.locator("#next-hour")).to_contain_text("258 uplinks, 53 s on air")
    tab.get_by_role("link", name="14 overdue devices").click()
    expect(names(tab, "device")).to_have_count(14)
    tab.get_by_label("Search devices").fill("BOILER")
    expect(names(tab, "device")).to_have_count(1)
    names(tab, "device").click()
    expect(tab.locator("#device-name")).to_have_text("Boiler <b>room</b>")
    for term, value in {"State": "overdue", "Interval": "10 min", "Loss": "20%"}.items():
        expect(fact(tab, "device", term)).to_have_text(value)
    expect(fact(tab, "device", "Airtime at SF9")).to_have_text("206 ms")
    assert tab.get_attribute("#device path.past", "d").count("L") == 23


def test_the_keyboard_alone_opens_a_cell_and_keeps_its_place(network, cells, tab):
    visit(tab, network)
    expect(names(tab)).to_have_text([HOSTILE, NORTH, SOUTH])
    for _ in range(60):
        tab.keyboard.press("Tab")
        if tab.locator("#cell-rows :focus").count():
            break
    tab.keyboard.press("ArrowDown")
    cells(["newcomer"], BURST, past=(0, BURST))
    expect(names(tab).nth(2)).to_have_text(NORTH)
    tab.keyboard.press("Enter")
    expect(tab.locator("#cell-name")).to_have_text(NORTH)
    expect(names(tab).nth(2)).to_be_focused()


def test_on_a_phone_a_swipe_scrolls_and_a_tap_opens(network, browser):
    with browser.new_context(**PHONE) as phone:
        page = visit(with_read_key(phone.new_page()), network)
        expect(page.locator("#cell-name")).to_have_text(HOSTILE)
        row = page.locator("#cell-rows tr", has_text=NORTH)
        row.evaluate("row => row.scrollIntoView({block: 'center'})")
        box, before = row.bounding_box(), page.evaluate("scrollY")
        touch = phone.new_cdp_session(page)
        for kind, up in (
            ("touchStart", 0),
            ("touchMove", 40),
            ("touchMove", 80),
            ("touchEnd", None),
        ):
            points = [] if up is None else [{"x": 100, "y": box["y"] + 10 - up}]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        wait_until(lambda: page.evaluate("scrollY") > before)
        expect(page.locator("#cell-name")).to_have_text(HOSTILE)
        row.tap()
        expect(page.locator("#cell-name")).to_have_text(NORTH)
        expect(page.locator("#cell-name")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_an_empty_service_shows_calls_that_can_be_pasted(start, need, tab):
    visit(tab, start(Service(api_key="key", read_key="read")))
    for section in ("cells", "devices", "timing-advance"):
        command = tab.locator(f"#{section} .command code")
        expect(command).to_be_visible()
        pasted = command.inner_text().replace("curl", f"{need('curl')} --fail --noproxy '*'", 1)
        subprocess.run(
            pasted, shell=True, check=True, env=clean_environment(SLOTCAST_API_KEY="key")
        )
        expect(command).to_be_hidden()
    expect(tab.locator("#cell-name")).to_have_text("site-1")
    expect(fact(tab, "device", "State")).to_have_text("too new")


@pytest.fixture(scope="module")
def still():
    """A service whose cells stay as their last update left them."""
    with Service(stale_after_s=3600) as running:
        yield running


def test_there_is_one_risk_whatever_horizon_a_controller_asks_for(still, tab):
    for start, end in pairwise([0, *range(6000, BURST, 25)]):
        asked = [update(start, end, cell_id=str(n), horizon_slots=n) for n in (20, 400)]
        short, long = (each["congestion"]["probability"] for each in post_bulk(still, asked))
        if long > short + 0.2:
            break
    else:
        pytest.fail("the longer horizon never saw the burst first")
    visit(tab, still, "?cell=20")
    risk = f"{long:.0%}"
    expect(fact(tab, "cell", "Risk within 2 s")).to_have_text(risk)
    for cell_id in ("20", "400"):
        expect(tab.locator(f"#cell-rows [data-key='{cell_id}'] .number")).to_have_text(risk)


def heights(page, line):
    """Of a line's points, from 0 at the chart's foot to 1 at its top. It must be unbroken."""
    path = page.get_attribute(f"#cell path.{line}", "d")
    assert path.count("M") == 1
    return [(186 - float(y)) / 176 for y in re.findall(r"L[\d.]+,([\d.]+)", path)]


def test_a_flagged_cell_shows_its_lead_up_its_episodes_and_its_next_burst(still, tab):
    ends = [turn * PERIOD_SLOTS + BURST for turn in range(4, 7)]
    for start, end in pairwise([0, *sorted(at + more for at in ends for more in (0, 2000))[:-1]]):
        post(still, "meters", update(start, end))
    visit(tab, still, "?cell=meters")
    expect(fact(tab, "cell", "Congestion")).to_have_text("now")
    lead_up = heights(tab, "past")
    assert len(lead_up) >= 30
    assert max(lead_up[:25]) < 0.2 < 0.9 < lead_up[-1]
    assert heights(tab, "forecast")[0] > 0.9
    expect(tab.locator("#episode-rows tr")).to_have_count(2)
    expect(tab.locator("#cell-facts")).to_contain_text("every 45 s")
    post(still, "meters", update(ends[-1], ends[-1] + 3000))
    expect(fact(tab, "cell", "Next burst")).to_have_text(re.compile(r"in \d+ s, \d+% likely"))
    expect(tab.locator("#burst-rows")).to_contain_text(re.compile(r"metersin \d+ s"))


def test_one_total_a_second_is_an_unbroken_line(still, tab):
    for second in range(20):
        total = {"occupied": [27 * 200], "bin_slots": 200, "preambles": 54}
        post(still, "totals", total | {"start_slot": 200 * second})
    visit(tab, still, "?cell=totals")
    assert heights(tab, "past") == pytest.approx([0.5] * 20, abs=0.01)


def test_a_frozen_service_is_noticed_and_one_that_answers_is_not_blamed(still, tab):
    post_bulk(still, [update(0, 6000, cell_id="frozen")])
    visit(tab, still, "?cell=frozen")
    expect(fact(tab, "cell", "State")).to_contain_text("ready")
    expect(tab.locator("#contact")).to_have_text("Live")
    watching = "new MutationObserver(() => changes++).observe(contact, {childList: true})"
    tab.evaluate(f"changes = 0; {watching}")
    tab.route("**/live/devices*", lambda _: None)  # one read that hangs is not lost contact
    tab.evaluate("() => { const end = Date.now() + 3500; while (Date.now() < end); }")
    expect(tab.locator("#now")).to_contain_text("waiting for an answer", use_inner_text=True)
    assert tab.evaluate("changes") == 0
    still.send(signal.SIGSTOP)
    try:
        expect(tab.locator("#contact")).to_contain_text("Lost contact", timeout=10_000)
        assert not re.search(r"ready|flagged|\d%", tab.inner_text("main"))
    finally:
        still.send(signal.SIGCONT)
    expect(tab.locator("#contact")).to_have_text("Live")
    expect(fact(tab, "cell", "State")).to_be_visible()


def test_a_load_of_devices_is_a_living_fleet(still, tab):
    visit(tab, still)
    command = [*SLOTCAST, "load", "--subject", "devices", "--url", still.url, "--devices", "40"]
    with Process([*command, "--seconds", "120", "--uplinks-per-s", "4"]):
        expect(tab.locator("#device-totals")).to_contain_text(re.compile(r"40 devices, \d overdue"))
        expect(tab.locator("#device-rows")).not_to_contain_text("days")
        expect(tab.locator("#next-hour")).to_contain_text("on air")


def test_the_timing_advance_card_follows_a_load(still, tab):
    load = slotcast("load", "--subject", "ta", "--url", still.url, "--seconds", 1)
    assert load.returncode == 0, load.stderr
    visit(tab, still)
    for term in ("Verdicts", "Misses"):
        expect(fact(tab, "timing-advance", term)).to_have_text(re.compile(r"[\d,]+ of [\d,]+"))


def test_the_timing_advance_form_shows_the_answer_or_the_refusal(still, tab):
    held = {"ta_index": 12, "rsrp_dbm": -91, "age_s": 40}
    body = {"rsrp_dbm": -97.5, "history": [held], "scs_khz": 15, "cell_radius_m": 2500}
    expected = still.post("/ta/predict", json=body).json()["ta_index"]
    tab.goto(still.url)
    tab.click("#ta-form button")
    expect(tab.locator("#ta-answer")).to_contain_text(f"Use TA {expected} ")
    tab.fill("[name=rsrp]", "20")
    tab.click("#ta-form button")
    expect(tab.locator("#ta-answer")).to_contain_text("rsrp_dbm: ")
