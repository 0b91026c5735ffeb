"""The whole job on a phone of 360 px, from an origin that is not a secure context."""

import io
from contextlib import closing

import pytest
from PIL import Image

from cork_shared.i18n import load_language
from cork_shared.web.app import get_host_names
from tests.support.browser import launch_chromium
from tests.support.phone import create_workspace, read_tray_photos, serve_with_phone
from tests.support.workbench import LAPTOP, click, find_button

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.laptop
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
_FIND_OVERFLOW = """() => [...document.querySelectorAll("body, button:not(.cork), .instruction, .fit-text")]
  .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.outerHTML)"""  # noqa: E501


@pytest.fixture(scope="module")
def browser():
    with launch_chromium("--host-resolver-rules=MAP * 127.0.0.1", "--no-proxy-server") as chromium:
        yield chromium


def darken_photo(content):
    file = io.BytesIO()
    Image.open(io.BytesIO(content)).point(lambda level: level // 5).save(file, "JPEG", quality=95)
    return file.getvalue()


class Workshop:
    """The laptop's page and the phone's, with texts given in English."""

    def __init__(self, laptop, phone, language):
        self.laptop, self.phone = laptop, phone
        self._words = load_language(language).get_translations()

    def translate(self, template, **values):
        return self._words.get(template, template).format(**values)

    def check_screen(self, name):
        assert self.phone.evaluate(_FIND_OVERFLOW) == [], name
        assert self.laptop.evaluate("document.body.scrollWidth <= innerWidth"), name

    def tap(self, *templates):
        for template in templates:
            find_button(self.phone, self.translate(template)).tap()

    def take_photo(self, template, content):
        with self.phone.expect_file_chooser() as chooser:
            self.tap(template)
        assert chooser.value.element.get_attribute("capture") == "environment"
        chooser.value.set_files({"name": "image.jpg", "mimeType": "image/jpeg", "buffer": content})

    def expect_text(self, selector, template, **values):
        text = self.translate(template, **values).split("; ")[0]
        expect(self.phone.locator(selector)).to_contain_text(text, ignore_case=True)
        self.check_screen(template)

    def pair_phone(self):
        laptop, translate = self.laptop, self.translate
        click(laptop, translate("Use a phone"), translate("Choose the job"))
        laptop.get_by_label(translate("Name of the lot")).fill("Bale 7")
        click(
            laptop, translate("Save"), translate("Show the code for {network}", network="127.0.0.1")
        )
        expect(laptop.locator(".qr-code")).not_to_have_js_property("naturalWidth", 0)
        invitation = laptop.locator(".invitation").inner_text()
        self.check_screen("invited")
        self.phone.goto(invitation.replace("127.0.0.1", get_host_names()[1]))
        assert self.phone.evaluate("isSecureContext") is False
        number = laptop.locator(".check-number").inner_text()
        expect(self.phone.locator(".instruction strong")).to_have_text(number)
        self.check_screen("waiting")
        click(laptop, translate("Accept the phone"))

    def photograph_tray(self, first, second):
        phone = self.phone
        self.expect_text("main", "Take the first photo")
        self.take_photo("Take the first photo", darken_photo(first))
        expect(phone.locator(".instruction:is(.unsure, .refused)")).to_be_visible()
        self.check_screen("advice")
        self.take_photo("Take the first photo again", first)
        self.expect_text("main", "Take the second photo")
        phone.reload()
        self.take_photo("Take the second photo", first)
        expect(phone.locator(".instruction.refused")).to_be_visible()
        self.check_screen("same side")

        # The request is lost, the page is reloaded, and then the response is lost.
        phone.route("**/api/photo?*", lambda route: route.abort())
        with phone.expect_event("requestfailed"):
            self.take_photo("Take the second photo", second)
        self.expect_text("main", "sending the photo; leave the tray as it lies")
        phone.unroute("**/api/photo?*")

        def drop_response(route):
            headers = route.request.all_headers()
            route.fetch(url=route.request.url.replace(get_host_names()[1], "127.0.0.1"),
                        headers={k: headers[k] for k in ("cookie", "content-type")})  # fmt: skip
            route.abort()

        phone.route("**/api/photo?*", drop_response, times=1)
        phone.reload()
        self.expect_text("#header", "Tray {number}", number=1)

    def pick_tray(self, cork_count):
        phone = self.phone
        self.expect_text(".summary", "In the lot: {count}", count=cork_count)
        self.expect_text(".picker-step", "Leave these in")
        phone.locator("button.cork").first.tap()
        box = phone.locator("dialog .cork.selected").bounding_box()
        assert min(box["width"], box["height"]) >= 44
        self.check_screen("cork")
        phone.locator(".cork-grades [aria-pressed=false]").last.tap()
        expect(phone.locator("dialog")).to_have_count(0)
        self.tap("Turn the map", "Next")
        expect(phone.locator(".cork.reference.highlighted")).to_have_count(0)
        title = phone.locator(".picker-step h2").inner_text()
        phone.wait_for_load_state("networkidle")
        phone.reload()
        expect(phone.locator(".picker-step h2")).to_have_text(title)
        expect(phone.locator(".along-x b").last).to_have_text("A")
        picked_positions = []
        while labels := phone.locator(".cork.highlighted").evaluate_all(
            "c => c.map((e) => e.ariaLabel)"
        ):
            self.check_screen(title)
            picked_positions += labels
            phone.keyboard.press("Space")
            expect(phone.locator(".picker-step h2")).not_to_have_text(title)
            title = phone.locator(".picker-step h2").inner_text()
        assert len(picked_positions) == len(set(picked_positions)) == cork_count
        self.expect_text(".picker-step", "Tray finished")
        phone.locator("button.summary").tap()
        self.expect_text("dialog", "Grade mix")
        self.tap("Back", "Menu")
        self.expect_text("dialog", "Take this tray again")
        self.tap("Back")

    def share_bin_on_laptop(self):
        laptop, translate = self.laptop, self.translate
        click(laptop, translate("Disconnect the phone"))
        expect(self.phone.locator("#offline")).to_be_visible()
        self.check_screen("disconnected")
        laptop.get_by_role("link", name="Bale 7").click()
        laptop.get_by_role("link", name=translate("Trays")).click()
        expect(laptop.locator(".picker-step h2")).to_have_text(translate("Tray finished"))
        click(laptop, translate("Bins"))
        expect(laptop.locator("dialog input")).to_have_count(3)
        for field in laptop.locator("dialog input").all():
            field.fill("9")
        click(laptop, translate("Save"), translate("Bin {bin}", bin=9))
        expect(laptop.locator(".picker-step")).to_contain_text("Flor + Extra + Superior")
        self.check_screen("laptop")


@pytest.mark.parametrize("language", ["en", "pt", "es"])
def test_phone_pairs_photographs_and_picks_tray(browser, tmp_path, reference_inputs, language):
    root = create_workspace(tmp_path / "workshop", reference_inputs / "matched.cork")
    errors = []
    with (
        serve_with_phone(root) as url,
        closing(browser.new_page(viewport=LAPTOP, locale=language)) as laptop,
        closing(browser.new_page(**PHONE, locale=language)) as phone,
    ):
        for page in laptop, phone:
            page.on("pageerror", lambda error: errors.append(error))
        laptop.goto(url)
        workshop = Workshop(laptop, phone, language)
        workshop.pair_phone()
        workshop.photograph_tray(*read_tray_photos(reference_inputs / "trays")[0])
        workshop.pick_tray(cork_count=6)
        workshop.share_bin_on_laptop()
    assert errors == []
