"""Every control is tapped twice, and only the first tap may reach the page.

The page's clock is paused between steps, so CPU load does not affect the result.
"""

from contextlib import suppress
from itertools import count, cycle

import pytest

from cork_shared.core.errors import RequestRejectedError
from cork_shared.protocol import requests
from tests.support.panel import PHONE, SCREEN, find_control, get_top_layer, serve_panel
from tests.support.rigs import feed_pieces, run_rig

pytestmark = [pytest.mark.laptop, pytest.mark.parametrize("viewport", [SCREEN, PHONE])]
BINS, GO_BACK = ".list-button:has-text('Bins')", ".list-button:has-text('Previous model')"
# The taps that lead to each screen, by scenario.
SCREENS = {
    "grading": [
        [],
        ["#recent button:nth-child(2)"],
        [".lot"],
        [".lot", "7", "Start lot"],
        [".product"],
        [".product", "Change Cork"],
        ["Teach"],
        ["Menu"],
        ["Menu", BINS],
        ["Menu", GO_BACK],
    ],
    "in a lot": [[".lot"]],
    "teaching": [[], ["Undo run"], ["Undo run", "Undo run", "Take back"]],
    "trays": [[], ["Undo tray"]],
}
# Of many controls that differ only in their label, only the first is tested.
SIMILAR_CONTROLS = (
    ".keyboard .repeatable, .grade-keys > *, #recent > *, .chip, .stepper, .cork, .segmented > *"
)
FIRST_OF_EACH_KIND = """(controls, similar) => controls.flatMap((control, index) => {
    const kind = control.closest(similar);
    const before = kind?.previousElementSibling;
    return before?.matches(similar) && before.className === kind.className ? [] : [index];
})"""
GET_REVISION = "import('/static/rig.js').then((rig) => rig.snapshot.value?.revision ?? -1)"
INSTRUMENTATION = """
    const originalFetch = fetch;
    AbortSignal.timeout = () => undefined;
    window.posted = [];
    window.fetch = async (url, options) => {
        if (url === "api/live") return new Promise(() => {});
        if (!options.body) return originalFetch(url, options);
        const read = async (response) => {
            const answer = await response.json();
            return { ok: response.ok, status: response.status, json: () => answer };
        };
        posted.push(originalFetch(url, options).then(read));
        return posted.at(-1);
    };
    addEventListener("click", (event) => {
        const control = event.target.closest("button");
        if (control) (window.reached ??= []).push(control.matches(".repeatable"));
    });
"""


class TouchDriver:
    def __init__(self, visit, url, viewport):
        self.page = visit(url, viewport, self._prepare)
        self._gaps_ms = cycle([150, 300])

    def _prepare(self, page):
        page.clock.install(time=0)
        page.clock.pause_at(1)
        page.add_init_script(INSTRUMENTATION)

    def advance_clock(self, ms):
        """Await pending responses first, so that new controls appear as early as possible."""
        self.page.clock.run_for(1)
        self.page.evaluate("Promise.all(posted).then(() => null)")
        self.page.clock.run_for(ms)

    def tap(self, target):
        box = target.evaluate("""(control) => {
            control.scrollIntoView({ block: "nearest", inline: "nearest" });
            return control.getBoundingClientRect();
        }""")
        point = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.page.touchscreen.tap(*point)
        return point

    def double_tap(self, target):
        """Return, for each tap that reached a button, whether that button is repeatable."""
        self.page.evaluate("reached = []")
        point = self.tap(target)
        self.advance_clock(next(self._gaps_ms))
        self.page.touchscreen.tap(*point)
        self.advance_clock(1000)
        return self.page.evaluate("reached")

    def navigate(self, path, revision):
        self.page.evaluate(
            "import('/shared/dialog.js').then((module) => void module.closeAllDialogs())"
        )
        while self.page.evaluate(GET_REVISION) < revision:
            self.advance_clock(300)
        self.advance_clock(300)
        # A tray's picker appears once its stored progress has been fetched.
        while self.page.locator(".with-tray:not(:has(.picker))").count():
            self.advance_clock(300)
        # Longer than a toast lasts.
        self.advance_clock(7000)
        for name in path:
            self.tap(find_control(self.page, name))
            self.advance_clock(500)


def set_up_scenario(rig, scenario, names=count()):  # noqa: B008 (each lot needs a new name)
    for request in requests.EndLot(), requests.Teach(None), requests.SelectProduct("Cork"):
        with suppress(RequestRejectedError):
            rig.execute(request)
    if scenario == "in a lot":
        rig.execute(requests.StartLot(f"Bale {next(names)}"))
    if scenario == "teaching":
        rig.execute(requests.Teach("Flor"))
    last = rig.get_snapshot().recent[:2]
    if scenario != "grading" or len(last) < 2 or any(piece.last_change for piece in last):
        feed_pieces(rig, 2 if scenario == "grading" else 1)


@pytest.mark.parametrize("scenario", SCREENS)
def test_tap_guard_discards_second_tap(
    visit, state_directory, photos, model_blobs, practice_directory, scenario, viewport
):
    in_trays = scenario == "trays"
    with (
        run_rig(state_directory, practice_directory / "trays" if in_trays else photos) as rig,
        serve_panel(rig) as server,
    ):
        for name in "scaled", "simple":
            rig.execute(
                requests.Flash(
                    (practice_directory / "model.cork").read_bytes()
                    if in_trays
                    else model_blobs[name]
                )
            )
        driver = TouchDriver(visit, server.url, viewport)
        for path in SCREENS[scenario]:
            tested_count = 0
            while True:
                set_up_scenario(rig, scenario)
                driver.navigate(path, rig.get_snapshot().revision)
                # Choosing a language loads the page anew.
                controls = get_top_layer(driver.page).locator("button:enabled:visible:not([lang])")
                kinds = controls.evaluate_all(FIRST_OF_EACH_KIND, SIMILAR_CONTROLS)
                if tested_count >= len(kinds):
                    break
                target, tested_count = controls.nth(kinds[tested_count]), tested_count + 1
                name, is_repeatable = target.evaluate(
                    "(target) => [target.outerHTML, target.matches('.repeatable')]"
                )
                assert driver.double_tap(target) == [is_repeatable] * (1 + is_repeatable), (
                    path,
                    name,
                )
            assert tested_count >= 2, path


def test_tap_guard_shields_screen_after_unlock(visit, rig, viewport):
    feed_pieces(rig)
    with serve_panel(rig, pin="2468") as server:
        driver = TouchDriver(visit, server.url, viewport)
        driver.page.locator("input").fill("2468")
        driver.advance_clock(500)
        point = driver.tap(find_control(driver.page, "Unlock"))
        driver.advance_clock(1)
        driver.page.locator("#result .verdict").wait_for()
        driver.advance_clock(300)
        driver.page.touchscreen.tap(*point)
        assert driver.page.evaluate("reached") == [False]


def test_tap_guard_double_tap_on_toast_only_dismisses(visit, rig, viewport):
    with serve_panel(rig) as server:
        driver = TouchDriver(visit, server.url, viewport)
        driver.navigate([], 0)
        text = "a message that is long enough to cover the product's name"
        driver.page.evaluate(
            f"import('/shared/toast.js').then((module) => module.showToast(`{text}`, 'success'))"
        )
        driver.advance_clock(500)
        assert driver.double_tap(find_control(driver.page, ".product")) == []
        assert driver.double_tap(find_control(driver.page, ".product")) == [False]
