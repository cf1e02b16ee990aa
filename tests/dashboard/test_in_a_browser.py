"""What a person does, in Chromium. The `page` fixture checks that nothing leaves the origin."""

import re

import pytest
from in_browser import beside, sign_in
from labelling import CAPTURE, score, truth, venire
from playwright.sync_api import expect
from serving import as_command
from support import JUDGE, judge, panel, rows, settings

from venire.mock import Answer
from venire.store import Store
from venire.store.evidence.labels import stored_labels

MARKUP = (
    "\"'></div></title></svg><script>alert(1)</script><img src=//127.0.0.1:9/x onerror=alert(2)>"
    "<a href='javascript:alert(3)' id=planted>{{ 7 * 7 }}</a>"
)


def give_name(page, name):
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("#person")).to_be_visible()


def on_show(page):
    """The number of the row that waits for an answer."""
    expect(page.locator("#labelling")).to_have_attribute("aria-busy", "false")
    return int(re.search(r"Question <(\d+)>", page.locator("#row").inner_text())[1])


def labels(project):
    with Store(project.store) as store, store.reading() as db:
        return {label.req_id: label for label in stored_labels(db, JUDGE)}


def test_sign_in_filter_label_twenty_rows_and_see_the_validation_change(project, page):
    records = [row | {"model": "small", "tags": [f"t{n % 2}"]} for n, row in enumerate(rows(120))]
    beside(score, project, records, config=settings() | CAPTURE)
    with as_command(project) as daemon:
        page.goto(daemon.url)
        page.get_by_label("Token").fill("guess")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not known")
        page.get_by_label("Token").fill("admin-token")
        page.keyboard.press("Enter")
        expect(page.locator(".big")).to_have_text("66.7%")
        assert page.evaluate("document.cookie") == ""

        page.get_by_role("link", name="Read 40 fails").click()
        expect(page.locator(".rows tbody .badge")).to_have_text(["fail"] * 40)
        page.get_by_label("Tag").select_option("t0")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator(".rows tbody .badge")).to_have_text(["fail"] * 20)
        page.get_by_role("link", name="Question <114>").click()
        expect(page.locator(".turn.judged")).to_contain_text("Answer 114")
        expect(page.locator(".vote")).to_contain_text("claude-haiku-4-5")

        page.get_by_role("link", name="Judge", exact=True).click()
        expect(page.locator("#summary")).to_contain_text("No labelled row has tested")
        page.get_by_role("link", name="Label rows here").click()
        give_name(page, "Ann")
        expect(page.locator("#progress b")).to_have_text("0 labels")

        mistaken = on_show(page)
        page.keyboard.press("f" if truth(mistaken) else "p")
        assert on_show(page) != mistaken
        assert labels(project)[f"r{mistaken}"].passed != truth(mistaken)
        page.keyboard.press("u")
        assert on_show(page) == mistaken
        assert not labels(project)

        given = []
        for _ in range(20):
            given.append(on_show(page))
            page.keyboard.press("p" if truth(given[-1]) else "f")
        expect(page.locator("#progress p").first).to_have_text(
            re.compile(r"20 labels\s+· about \d+ more needed")
        )
        assert {k: it.passed for k, it in labels(project).items()} == {
            f"r{n}": truth(n) for n in given
        }
        page.get_by_role("link", name="See the validation").click()
        passes = sum(map(truth, given))
        matrix = [str(passes), "0", "0", str(20 - passes)]
        expect(page.locator(".matrix tbody td")).to_have_text(matrix)

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


@pytest.mark.parametrize(
    ("method", "said", "key", "field", "saved"),
    [
        ({"method": "pairwise"}, "tie", "b", "winner", "b"),
        ({"method": "pointwise-rubric", "rubric": {"id": "helpfulness"}}, 5, "2", "score", 2),
    ],
    ids=["pair", "rubric"],
)
def test_a_batch_user_labels_from_the_log(project, page, view, method, said, key, field, saved):
    records = [row | {"response_a": "Left", "response_b": "Right"} for row in rows(3)]
    beside(score, project, records, lambda *_: said, settings(judge(**method)))
    started = view(project.log(records))
    page.goto(started["sign_in"], wait_until="commit")
    page.get_by_role("link", name="Label rows").click()
    page.get_by_label("Your name").press_sequentially("bus 2")  # keys that would otherwise answer
    page.keyboard.press("Enter")
    on_show(page)
    page.reload()  # which hands its rows back
    skipped = on_show(page)
    judged = ["Left", "Right"] if field == "winner" else [f"Answer {skipped}"]
    expect(page.locator("#row .judged .text")).to_have_text(judged)
    for press in ("s", key, key):
        on_show(page)
        page.keyboard.press(press)
    expect(page.get_by_role("heading", name="No row is waiting")).to_be_visible()
    assert {k: (it.annotator, getattr(it, field)) for k, it in labels(project).items()} == {
        f"r{n}": ("bus 2", saved) for n in range(3) if n != skipped
    }

    started["process"].terminate()
    assert started["process"].wait(60) == 0
    page.keyboard.press("u")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    with Store(project.store) as store, store.reading() as db:
        assert not db.query("SELECT 1 FROM bodies")


@pytest.fixture
def marked_up(project):
    """Markup in everything that a log or a judge can supply."""
    records = [
        {name: f"{text} {MARKUP}" for name, text in row.items()}
        | {"model": MARKUP, "tags": [MARKUP], "case": MARKUP, "context": MARKUP + "w" * 300}
        for row in rows(30)
    ]
    beside(score, project, records, lambda *_: Answer(False, MARKUP), settings(panel()) | CAPTURE)
    said = [{"id": it["id"], "label": "pass"} for it in records[:25]]
    venire(project, "label", project.log(said, "labels.jsonl"))


def assert_inert_and_narrow(page):
    expect(page.locator("main")).to_contain_text(MARKUP)
    assert not page.locator("main script, main img, #planted").count()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_markup_in_a_log_stays_text_on_every_page(marked_up, page, view):
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, view()["url"])
    assert_inert_and_narrow(page)
    for link in (".breakdown a", ".rows a", "nav >> text=Judge"):
        page.locator(link).first.click()
        page.wait_for_load_state()
        assert_inert_and_narrow(page)
    page.get_by_role("link", name="Label", exact=True).click()
    give_name(page, MARKUP[:100])
    on_show(page)
    assert_inert_and_narrow(page)
    page.get_by_label("Note").fill(MARKUP)
    page.keyboard.press("Enter")
    page.keyboard.press("p")
    expect(page.locator("#progress b")).to_have_text("26 labels")
    for link in ("nav >> text=Labels so far", ".rows a"):
        page.locator(link).first.click()
        page.wait_for_load_state()
        assert_inert_and_narrow(page)


def test_the_report_is_one_inert_file(marked_up, project, page):
    assert venire(project, "report", "--html", "out.html", "--by", "tag").returncode == 0
    asked = []
    page.on("request", lambda it: asked.append(it.url))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((project.folder / "out.html").as_uri())
    assert_inert_and_narrow(page)
    expect(page.locator(".shares")).to_have_css("height", "30px")  # its policy admits its style
    expect(page.locator("article.example")).to_have_count(25)
    assert asked == [page.url]
