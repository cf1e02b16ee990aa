"""The dashboard without the daemon: `venire view` and `venire report --html`."""

import json
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from venire.cli.exporting import HTML_REPORT, OutputFile
from venire.cli.output import warn
from venire.cli.progress_line import end_progress
from venire.cli.running import run_async
from venire.config import Config, Storage
from venire.core import SetupError
from venire.evidence.reports.evaluators import KnownEvaluator
from venire.evidence.reports.report import ReportQuery
from venire.pipeline import Options
from venire.service.context import ServiceContext
from venire.service.dashboard.following import FollowedConfig, FollowedLog
from venire.service.dashboard.overview import html_report
from venire.service.dashboard.rendering import warm_up
from venire.service.dashboard.sessions import ViewState
from venire.service.logs import log_to_stderr
from venire.service.server import HttpServer, listen, url_of
from venire.sources import permitted, read_records
from venire.store import Database
from venire.store.admin.retention import expire_text

Files = Sequence[str | Path]


def show(
    config: Config,
    host: str,
    port: int,
    files: Files,
    mapping: Mapping[str, str],
    as_json: bool,
    followed: FollowedConfig | None = None,
    *,
    scripted: bool = False,
) -> None:
    """Serve the pages until stopped. Nothing is judged, and nothing is sent."""
    if not config.settings.dashboard.enabled:
        raise SetupError("The pages are switched off. Take out `dashboard.enabled: false`.")
    with (
        listen(host, port) as listener,
        ServiceContext.open(config, Options(), create=False) as service,
    ):
        if not service.tokens.digests(""):
            raise SetupError("Nobody could sign in. Set VENIRE_ADMIN_TOKEN or VENIRE_READ_TOKEN.")
        for store in (service.store, service.reader):
            expire_text(store, config.settings.dashboard.capture.stated_ttl)
        with service.reader.reading() as db:
            log = _read_log(db, permitted(files, config.plan.hosts), mapping)
        viewing = ViewState(log.index if log else None)
        viewing.scripted = scripted
        server = HttpServer(service)
        state = cast(Any, server.config.app).state
        state.viewing, state.followed = viewing, (followed, log)
        warm_up()
        log_to_stderr()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        url, token_file = url_of(listener), service.tokens.file
        link = f"{url}/sign-in#{viewing.ticket}"
        if as_json:
            kept_in = token_file and str(token_file)
            text = json.dumps({"url": url, "sign_in": link, "token_file": kept_in})
        else:
            token = f"the token in {token_file}" if token_file else "your token"
            text = f"Open {link}\nThat link signs in once; after that, use {token}. Ctrl-C stops."
        end_progress()
        print(text, flush=True)
        run_async(lambda: server.serve([listener]))


def write_html(
    out: Path,
    db: Database,
    config: Path,
    storage: Storage,
    evaluators: Sequence[KnownEvaluator],
    query: ReportQuery,
    files: Files,
    mapping: Mapping[str, str],
) -> None:
    if str(out) == "-":
        raise SetupError("--html takes the name of a file, such as report.html.")
    file = OutputFile(out, HTML_REPORT, [*files, config, storage.store])
    log = _read_log(db, permitted(files, storage.settings.egress.hosts), mapping)
    evals, reasons = storage.settings.evals, storage.capture.reasons
    page = html_report(db, evaluators, query, evals, log.index if log else None, reasons)
    with file.open() as stream:
        stream.write(page)
    warn(f"Wrote {out}. It may quote the judged text, so share it with care.")


def _read_log(db: Database, files: Files, mapping: Mapping[str, str]) -> FollowedLog | None:
    if not files:
        return None
    log = FollowedLog(db, files, lambda: read_records(files, mapping, units=("trace", "session")))
    if log.index.is_empty:
        raise SetupError(
            f"None of the {log.index.read:,} rows of {', '.join(map(str, files))} has an outcome "
            "in this store. Score them first, or give the --map that `score` was given."
        )
    return log
