"""A team labels in Chromium. The tests share one store and server, and each has its own judge."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import httpx
import pytest
from in_browser import beside, sign_in
from labelling import CAPTURE, is_development, label, number, truth, venire
from playwright.sync_api import expect
from serving import TOKENS
from support import Project, judge, rows, settings, wait_for

from venire.mock import MockProvider
from venire.sources import read_records
from venire.store import Store
from venire.store.evidence.labels import stored_labels

SAVE = "./tt/api/v1/outcomes"
RUBRICS = {"tens": range(11), "signed": range(-2, 3), "graded": range(1, 6)}
CHECKLIST = {"brief": "It is brief.", "kind": "It is kind."}
CATEGORIES = {"billing": "About money.", "delivery": "About parcels."}
SMALL = ("leases", "clicks", "opinions")


def own(name, tag="few", **more):
    """Each judge has its own model, which tells the script whose call it is."""
    price = {"input_per_mtok": 1, "output_per_mtok": 1}
    more = {"criteria": f"It is {name}."} | more if "rubric" not in more else more
    return judge(id=name, model=name, price=price, **more) | {"where": {"tags": [tag]}}


def configuration():
    evaluators = [
        *(own(name) for name in SMALL),
        *(
            own(
                name,
                "many" if name == "graded" else "few",
                method="pointwise-rubric",
                rubric={"id": name},
            )
            for name in RUBRICS
        ),
        own("models", "many"),
        own("purged", "spare"),
        own("pairs", method="pairwise"),
        own("list", method="checklist", criteria=CHECKLIST),
        own("topic", method="classify", categories=CATEGORIES),
        *(own(unit, "chat") | {"unit": unit} for unit in ("trace", "session")),
    ]
    rubrics = [
        {"id": name, "criteria": "How good?", "threshold": levels[-2]}
        | {"levels": {level: f"Worth {level}" for level in levels}}
        for name, levels in RUBRICS.items()
    ]
    return settings(*evaluators, rubrics=rubrics) | CAPTURE


def says(request):
    n = number(request)
    match request.model:
        case "pairs":  # on odd rows it prefers whichever comes first
            return "A" if n % 2 or request.text.index("Left") < request.text.index("Right") else "B"
        case "graded":
            return 5 if truth(n) else 1
        case name if name in (*SMALL, "models"):
            return truth(n)
    return True


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("team"))
    project.configure(config := configuration())
    log = [it | {"tags": ["few"], "response_a": "Left", "response_b": "Right"} for it in rows(24)]
    log += [it | {"tags": ["many"], "model": f"m{n % 2}"} for n, it in enumerate(rows(160, 100))]
    log += [it | {"tags": ["spare"]} for it in rows(2, 50)]
    turns = [
        ("user", "Question <900>"),
        ("assistant", "Which?"),
        ("user", "7"),
        ("assistant", "Sent"),
    ]
    messages = [{"role": role, "content": text} for role, text in turns]
    log.append({"id": "chat", "tags": ["chat"], "messages": messages})
    records = read_records([project.log(log)], {}, units=project.plan(config).units)
    beside(anyio.run, project.score, MockProvider(says), list(records), config)
    no_key = {"JUDGE_KEY": "", "JUDGE_URL": ""}
    with project.start("view", "--json", env=TOKENS | no_key) as process:
        project.url = json.loads(process.stdout.readline())["url"]
        yield project
        process.kill()


def enter(page, url, path, name=None):
    """Signs in by the forms."""
    page.goto(f"{url}/{path}")
    page.get_by_label("Token").fill("admin-token")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    if name:
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
        on_show(page)


@pytest.fixture
def colleague(browser):
    context = browser.new_context()
    yield context.new_page()
    context.close()


def on_show(page):
    """The id of the row that waits for an answer, if any."""
    expect(page.locator("#labelling")).to_have_attribute("aria-busy", "false")
    found = page.evaluate("document.querySelector('#row article')?.dataset.row")
    return found and json.loads(found)[0]


def press(page, *keys):
    row = on_show(page)
    for key in keys:
        page.keyboard.press(key)
    on_show(page)
    return row


def hold_up(page, path, fails=False):
    """The next request to `path` fails, or waits until the page calls `resume()`."""
    script = """([path, fails]) => {
      const real = window.fetch;
      window.fetch = async (url, options) => {
        if (url !== path) return real(url, options);
        window.fetch = real;
        if (fails) throw new TypeError("Failed to fetch");
        await new Promise((resume) => (window.resume = resume));
        return real(url, options);
      };
    }"""
    page.evaluate(script, [path, fails])


def labels(project, metric):
    with Store(project.store) as store, store.reading() as db:
        return {(it.req_id, it.annotator): it for it in stored_labels(db, metric)}


def sql(project, statement):
    with Store(project.store) as store, store.writing() as db:
        return db.query(statement) if statement.startswith("SELECT") else db.execute(statement)


def imported(project, metric, numbers, said=truth, **more):
    assert not beside(label, project, numbers, said=said, metric=metric, **more)["refused"]


def test_a_key_stores_the_answer_that_its_button_shows(team, page):
    sign_in(page, team.url, "/labels", "Ann")
    cases = {
        "tens": ("score", {"7": 7, "0": 0, "a": 10, "10": 10, "1": 1}),
        "signed": ("score", {"1": 1, "0": 0, "a": -2, "b": -1, "-2": -2}),
        "topic": ("winner", {"2": "delivery", "1": "billing"}),
        "list/brief": ("passed", {"f": 0}),
    }
    for metric, (field, answers) in cases.items():
        page.goto(f"{team.url}/label?evaluator={metric}")
        for keys, answer in answers.items():
            if field != "passed" and len(keys) == 1:
                button = page.locator(f"button[data-key='{keys}']")
                expect(button).to_have_text(re.compile(rf"^{keys}\s*({answer} |Worth {answer}$)"))
            row = press(page, *keys)
            assert getattr(labels(team, metric)[row, "Ann"], field) == answer
        expect(page.locator("#progress b")).to_have_text(re.compile(f"^{len(answers)} label"))
    expect(page.locator(".question")).to_have_text("It is brief.")
    assert not labels(team, "list/kind")

    for unit in ("trace", "session"):
        page.goto(f"{team.url}/label?evaluator={unit}")
        expect(page.locator("#row .step").last).to_contain_text("Sent")
        assert labels(team, unit) == {}
        row = press(page, "f")
        assert labels(team, unit)[row, "Ann"].passed == 0
        expect(page.locator("#progress b")).to_have_text("1 label")


def test_two_people_never_hold_one_row_and_work_renews_a_lease(team, page, colleague):
    held = "SELECT req_id FROM picks WHERE metric = 'leases' AND lease_expires > {}"
    sign_in(page, team.url, "/label?evaluator=leases", "Ann")
    on_show(page)
    page.get_by_role("link", name="Judge", exact=True).click()
    wait_for(lambda: not sql(team, held.format(1)))  # her rows are back
    sign_in(colleague, team.url, "/label?evaluator=leases", "Bo")
    on_show(colleague)
    his = set(sql(team, held.format(1)))
    page.goto(f"{team.url}/label?evaluator=leases")
    on_show(page)
    hers = set(sql(team, held.format(1))) - his
    assert (len(his), len(hers)) == (10, 10)

    sql(team, "UPDATE picks SET lease_expires = 1 WHERE metric = 'leases'")
    press(page, "p")
    assert set(sql(team, held.format(1))) == hers

    # His have lapsed, so she gets them. He is left with only the one that he has on show.
    while on_show(page):
        press(page, "p")
    twice = press(colleague, "f")
    expect(colleague.get_by_role("heading", name="No row is waiting")).to_be_visible()
    assert set(labels(team, "leases")) == {(twice, "Bo"), *((f"r{n}", "Ann") for n in range(24))}

    sql(team, "UPDATE picks SET lease_expires = 1 WHERE metric = 'leases'")
    page.clock.set_system_time("2100-01-01")
    with page.expect_response("**/label-renew"):  # reading is work too
        page.mouse.move(5, 5)
    assert len(sql(team, held.format(1))) == 24


def test_quick_hands_and_a_bad_connection_lose_nothing(team, page):
    sign_in(page, team.url, "/label?evaluator=clicks", "Ann")
    first = on_show(page)
    hold_up(page, SAVE)
    for key in "pfu":
        page.keyboard.press(key)
    page.evaluate("resume()")
    expect(page.locator("#last")).to_have_text("Undone")
    assert (on_show(page), labels(team, "clicks")) == (first, {})

    page.get_by_role("button", name="Pass").hover()
    for count in (1, 2):  # a double click, slow enough for the next row to be on show
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        on_show(page)
    assert list(labels(team, "clicks")) == [(first, "Ann")]

    hold_up(page, SAVE, fails=True)
    assert press(page, "p") == on_show(page)
    expect(page.get_by_role("alert")).to_contain_text("press it again")
    hold_up(page, "./label-rows", fails=True)
    for _ in range(9):
        press(page, "p")
    expect(page.get_by_role("alert")).to_contain_text("Your answers are saved")
    assert len(labels(team, "clicks")) == 10
    page.get_by_role("button", name="Fetch the next rows").click()
    assert on_show(page)


def test_a_name_is_asked_for_once_and_the_cookies_keep_to_a_prefix(team, colleague):
    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = team.url + self.path.removeprefix("/tools/venire")
            request = httpx.Request(self.command, url, headers=self.headers.items(), content=body)
            reply = transport.handle_request(request)
            self.send_response_only(reply.status_code)
            for header in reply.headers.multi_items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.read())

        do_GET = do_POST = relay

    page, context = colleague, colleague.context
    name = "山田\u3000 Zoe\u0308 O'Neil; مهدی\u200cزاده " + "la " * 20
    tidied = "山田 Zoë O'Neil; مهدی\u200cزاده" + " la" * 20
    with (
        httpx.HTTPTransport(verify=False) as transport,
        ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        host = f"http://127.0.0.1:{proxy.server_port}"
        url, cookie = f"{host}/tools/venire", f"venire-{proxy.server_port}"
        context.add_cookies([{"name": cookie, "value": "of-the-whole-host", "url": host}])
        enter(page, url, "label?evaluator=list/kind", name)
        row = press(page, "p")
        assert list(labels(team, "list/kind")) == [(row, tidied)]
        press(page, "u")
        assert [it["value"] for it in context.cookies(f"{host}/other")] == ["of-the-whole-host"]
        page.goto(f"{url}/judge/?evaluator=tens")
        assert page.url == f"{url}/judge?evaluator=tens"

        (earlier,) = (it for it in context.cookies() if it["name"] == cookie and it["httpOnly"])
        as_before = {"Host": host.removeprefix("http://"), "Cookie": f"{cookie}={earlier['value']}"}
        with httpx.Client(base_url=team.url, headers=as_before, verify=False) as client:
            assert client.get("/labels").status_code == 200
            enter(page, url, "sign-in")
            assert client.get("/labels").status_code == 303
        page.goto("about:blank")
        proxy.shutdown()

    # A restarted `view` has another port.
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy,
        httpx.HTTPTransport(verify=False) as transport,
    ):
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        enter(
            page, f"http://127.0.0.1:{proxy.server_port}/tools/venire", "label?evaluator=list/kind"
        )
        expect(page.locator("#person b")).to_have_text(tidied)
        on_show(page)
        page.goto("about:blank")
        proxy.shutdown()


def test_notes_second_opinions_and_corrections_keep_test_rows_blind(team, page):
    development, test = (next(n for n in range(24) if is_development(n) == it) for it in (1, 0))
    imported(
        team, "opinions", [development, test], lambda n: not truth(n), annotator="Ann", note="Hers"
    )
    sign_in(page, team.url, "/label?evaluator=opinions&second=1", "Bo")
    while row := on_show(page):
        assert not re.search("Ann|Hers", page.locator("main").inner_text())
        page.keyboard.press("n")
        page.keyboard.type(f"Sure of {row}")  # keys that would otherwise answer
        press(page, "Enter", "p" if truth(int(row[1:])) else "f")
    assert {key: it.note for key, it in labels(team, "opinions").items() if key[1] == "Bo"} == {
        (f"r{n}", "Bo"): f"Sure of r{n}" for n in (development, test)
    }
    page.get_by_role("link", name="New rows").click()
    press(page, "p")

    page.get_by_role("link", name="Labels so far").click()
    expect(page.locator("#people a")).to_have_text(["Everyone 5", "Bo 3", "Ann 2"])
    page.get_by_role("link", name="Ann 2").click()
    expect(page.locator("#kinds a")).to_have_text(
        ["All 2", "With a note 2", "People differ 2", "The judge differs 1"]
    )
    expect(page.get_by_role("row").filter(has_text=f"<{test}>")).to_contain_text("test row")
    page.get_by_role("link", name=f"Question <{test}>").click()
    assert "Scripted" not in page.content() and "request?" not in page.content()
    correction = page.url
    page.get_by_label("Note").fill("A slip")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("link", name="People differ")).to_have_text("People differ 4")
    noted = labels(team, "opinions")[f"r{test}", "Ann"]
    assert (noted.passed, noted.note) == (not truth(test), "(Edited by Bo) A slip")

    def on_row(n):
        page.goto(f"{team.url}/request?id=r{n}")
        return page.locator("#labels .example").filter(has_text="opinions")

    expect(on_row(test).locator(".badge")).to_have_text(["test label"] * 2)
    assert "A slip" not in page.content()
    hers = on_row(development).filter(has_text="Ann")
    expect(hers).to_contain_text(
        re.compile(f"{'fail' if truth(development) else 'pass'}.*Hers", re.DOTALL)
    )
    hers.get_by_role("link", name="Correct").click()
    page.get_by_role("button", name="Remove the label").click()
    expect(page.get_by_role("link", name="Ann")).to_have_text("Ann 1")

    def corrected(passes):
        page.get_by_label("Pass" if passes else "Fail").check()
        page.get_by_label("Note").fill("Mended")
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#people a")).to_have_text(["Everyone 3", "Bo 3"])
        mended = labels(team, "opinions")[f"r{test}", "Bo"]
        return mended.passed, mended.note

    page.goto(correction)
    assert corrected(truth(test)) == (truth(test), "Mended")  # his now, and no longer hers
    page.goto(correction.replace("=Ann", "=Bo"))
    assert corrected(not truth(test)) == (not truth(test), "Mended")


def test_nothing_is_promoted_or_withdrawn_until_it_is_recorded(team, page):
    def terminal(*options):
        return beside(venire, team, "validate", "models", *options).stdout

    imported(team, "models", range(100, 260))
    sign_in(page, team.url, "/judge?evaluator=models")
    standing, sentences = page.locator("#standing .badge"), page.locator("#summary p")
    expect(standing).to_have_text("ready to promote")
    said = [
        "The judge agrees with people on 100% of 160 labelled rows, which is enough to rely on it.",
        "Record this result, which promotes the judge for m0 and m1.",
    ]
    expect(sentences).to_have_text(said)
    expect(page.locator("main .badge", has_text="promoted")).to_have_count(0)
    looked = terminal("--dry-run")
    assert [line.strip() for line in looked.splitlines()[1:3]] == said
    assert ": ready to promote\n" in looked and not re.search(r" promoted$", looked, re.MULTILINE)
    page.get_by_role("button", name="Record it").click()
    expect(standing).to_have_text("promoted")

    imported(team, "models", range(101, 260, 2), lambda n: n % 4 == 1)
    page.reload()
    expect(standing).to_have_text("due for withdrawal for 1 of 2 models")
    expect(standing).not_to_have_class(re.compile("good"))
    expect(sentences.first).to_contain_text("for m0 (100%), but not for m1 (50%).")
    expect(sentences.last).to_contain_text("withdraws the judge's promotion for m1.")
    expect(page.locator("main .badge", has_text="withdrawn")).to_have_count(0)
    page.get_by_role("button", name="Record it").click()
    expect(standing).to_have_text("promoted for 1 of 2 models")
    expect(page.get_by_role("row", name="m1")).to_contain_text("not good enough")


def test_near_misses_and_flipped_pairs_are_counted(team, page):
    imported(team, "graded", range(100, 260), lambda n: (5 if n % 4 else 4) if truth(n) else 1)
    near = [n for n in range(100, 260, 4) if truth(n)]
    sign_in(page, team.url, "/judge?evaluator=graded")
    same = f"same level as people on {1 - len(near) / 160:.0%} of 160 labelled rows (and the same"
    expect(page.locator("#summary")).to_contain_text(f"{same} pass or fail on 100%")
    expect(page.locator("#disputed")).to_contain_text(f"differ on {len(near)} rows")
    expect(page.locator("#disputed tbody tr")).to_have_count(sum(map(is_development, near)))

    imported(team, "pairs", range(24), lambda n: "b" if n % 8 == 1 else "a")
    page.goto(f"{team.url}/judge?evaluator=pairs")
    expect(page.get_by_role("link", name="24 labelled rows")).to_be_visible()
    expect(page.locator("#summary")).to_contain_text("on 12 more, its answer changes")
    expect(page.locator(".matrix tbody td:last-child")).to_have_text(["9", "3", "0"])
    page.get_by_role("link", name="Label more").click()
    page.get_by_label("Your name").fill("Ann")
    page.keyboard.press("Enter")
    expect(page.locator("#progress b")).to_have_text("24 labels")
    assert "24, 12 on pairs that flipped" in beside(venire, team, "validate", "pairs").stdout


def test_answering_a_purged_row_does_not_write_its_id_back(team, page):
    sign_in(page, team.url, "/label?evaluator=purged", "Ann")
    row = on_show(page)
    assert beside(venire, team, "purge", "--id", row).returncode == 0
    press(page, "p")
    expect(page.locator("#last")).to_contain_text("no longer in the store")
    assert on_show(page) not in (row, None)
    for table in ("labels", "picks"):
        assert not sql(team, f"SELECT 1 FROM {table} WHERE req_id = '{row}'")
