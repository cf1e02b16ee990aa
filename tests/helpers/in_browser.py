"""What the tests in Chromium share."""

from concurrent.futures import ThreadPoolExecutor


def beside(work, *arguments, **more):
    with ThreadPoolExecutor() as thread:  # Playwright has this thread's event loop
        return thread.submit(work, *arguments, **more).result()


def sign_in(page, url, path="/", name=None):
    """Opens `path` as the admin. It posts the forms without showing them, to spare page loads."""
    forms = {"sign-in": {"token": "admin-token"}} | ({"name": {"name": name}} if name else {})
    for to, form in forms.items():
        sent = page.request.post(f"{url}/{to}", form=form, headers={"Origin": url}, max_redirects=0)
        assert sent.status == 303
    page.goto(url + path)


def shown(rate, interval):
    return "{:.1%} {:.1%}–{:.1%}".format(rate, *interval)
