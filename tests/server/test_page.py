"""The review page in Chromium, against a server on loopback."""

import io
import os
import shutil

import pytest
from support.anonymous_samples import store_anonymous_samples
from support.http_server import TOKEN, run_server

from gaitsdk import Gallery
from gaitsdk.state.records import SampleDetails
from gaitsdk.walkers import simulate_walks

MARKUP = '<img src=x onerror="document.title=1"><b>&amp;'


@pytest.fixture(scope="module")
def playwright():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable and not os.environ.get("GAITSDK_REQUIRE_BROWSER"):
        pytest.skip("Chromium is not installed")
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=60_000)
    with api.sync_playwright() as driver:
        yield api.expect, driver.chromium.launch(executable_path=executable)


@pytest.fixture
def expect(playwright):
    return playwright[0]


@pytest.fixture
def page(playwright):
    """A page on which a script error, a blocked resource or a request to another origin fails the test."""
    page, problems, origins = playwright[1].new_page(reduced_motion="reduce"), [], set()
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("console", lambda message: "Policy" in message.text and problems.append(message.text))
    page.on("request", lambda request: origins.add(request.url.removeprefix("blob:").split("/")[2]))
    yield page
    page.close()
    assert (problems, len(origins)) == ([], 1)


def encode_jpeg():
    buffer = io.BytesIO()
    pytest.importorskip("PIL.Image").new("RGB", (24, 48), "teal").save(buffer, "JPEG")
    return buffer.getvalue()


def test_review_from_an_unsure_sample_to_erasure(page, expect, gallery, generator, tmp_path):
    gallery.rename("3", f"Ada {MARKUP}")
    details = SampleDetails('{"<i>": "<script>x</script>"}', None, (), f"door {MARKUP}")
    (stranger_id, lookalike_id, ada_id), (duplicate,) = store_anonymous_samples(
        gallery, generator.draw([100, 5, 3]), [generator.draw([7, 7])], details
    )
    gallery.attach_media(stranger_id, poses=simulate_walks(1, 1)[0][0], thumbnail=encode_jpeg())
    with run_server("serve", tmp_path / "site.gallery", "--log-level=warning") as server:
        assert page.goto(server.url).status == 401
        for token in ("wrong", TOKEN):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text("4 to review" if token == TOKEN else "not valid")).to_be_visible()

        card = page.locator(".card", has_text=f"sample {stranger_id}")
        expect(card).to_contain_text(f"door {MARKUP}<i>: <script>x</script>")
        expect(page.get_by_role("heading", name=f"Likely Ada {MARKUP}")).to_be_visible()
        assert page.locator("main b, main i, main script, main img:not(.media img)").count() == 0
        expect(card.locator("img")).to_have_js_property("naturalWidth", 24)
        card.locator("canvas").evaluate(
            """async (canvas) => {
                while (!canvas.getContext("2d").getImageData(0, 0, 256, 256).data.some(Boolean))
                    await new Promise(requestAnimationFrame);
            }"""
        )

        # One key merges, one confirms, and one rejects. The selection moves to the next card each time.
        for key, message in (("1", "Assigned to 7."), ("1", "Assigned to Ada"), ("x", "this is not 5.")):
            page.keyboard.press(key)
            expect(page.get_by_role("status")).to_contain_text(message)
        assert (len(gallery.samples(duplicate)), gallery.sample(ada_id).identity) == (6, f"Ada {MARKUP}")
        assert gallery._state.get_excluded_ids([lookalike_id]) == {6}

        name = f"Bo {MARKUP}"
        card.get_by_role("button", name="Name…").click()
        page.get_by_label("Name", exact=True).fill(name)
        page.keyboard.press("Enter")
        expect(page.get_by_text("1 to review")).to_be_visible()
        assert gallery.sample(stranger_id).identity == name

        page.set_viewport_size({"width": 360, "height": 700})
        page.get_by_role("button", name="Health").click()
        page.locator(".advice", has_text=f"{name} has 1 of 3").get_by_role("button").click()
        expect(page.locator("h1")).to_contain_text(name)
        assert page.evaluate("document.documentElement.scrollWidth") == 360 and "Bo" not in page.url
        for choice in ("Cancel", "Erase"):
            assert name in gallery
            page.get_by_role("button", name="Erase person…").click()
            expect(page.get_by_role("dialog")).to_contain_text(
                f"Erase {name}?This erases, permanently:1 sample"
            )
            page.get_by_role("dialog").get_by_role("button", name=choice).click()
            expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        expect(page.locator(".person")).to_have_count(20)
        assert page.title() == "gaitsdk"
    assert (
        name not in Gallery(tmp_path / "site.gallery")
        and b"Bo <img" not in (tmp_path / "site.gallery").read_bytes()
    )


def test_demo_link_opens_the_page_on_simulated_people(page, expect):
    with run_server("demo", "--serve", "--people=4", "--visits=2", token=None) as server:
        page.goto(server.process.stdout.readline().split()[-1])
        expect(page.locator(".card canvas").first).to_be_visible()
        assert page.url == f"{server.url}/"
        page.get_by_role("button", name="People").click()
        page.get_by_label("Search names").fill("ad")
        expect(page.locator(".person .name")).to_have_text(["Ada"])
