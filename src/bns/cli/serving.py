"""The commands that listen on a port: `serve` and `review`."""

import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated

from typer import Option

import bns
from bns.cli import options as o
from bns.cli.terminal import show, tell

if TYPE_CHECKING:
    from bns.server.hosting import Listener

Host = Annotated[
    str, Option(help="The address to listen on. Only this machine reaches the default.")
]
Port = Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")]
_LOOPBACK = "127.0.0.1"


def serve(
    model: o.ModelPath,
    host: Host = _LOOPBACK,
    port: Port = 8000,
    token: Annotated[
        str | None,
        Option(
            envvar="BNS_TOKEN", help="The secret that clients send. Any other --host needs one."
        ),
    ] = None,
    fast: Annotated[
        bool, Option("--fast", help="Use reduced precision, where that is quicker.")
    ] = False,
    max_body: Annotated[int, Option(min=1, metavar="MIB", help="The largest request.")] = 32,
    max_queue: Annotated[int, Option(min=1, help="The most requests under way at once.")] = 64,
    device: o.Device = None,
) -> None:
    """Answer over HTTP, and take up each change to the model."""
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise bns.BnsError("--token must be ASCII letters, digits and signs, without spaces.")
    with _listening(host, port) as listener:
        if not (token or listener.local):
            raise bns.BnsError(
                f"Other machines can reach --host {host!r}, so it needs a token. "
                "Set BNS_TOKEN to a long random text, or give --token."
            )
        from bns.server.guard import Rules
        from bns.server.live import LiveModel
        from bns.server.service import service

        live = LiveModel(model, device=device, fast=fast, say=tell)
        rules = Rules(local=listener.local, token=token, max_body_mib=max_body)
        app = service(live, rules, max_queue)
        _announce(f"Serving {model} at {listener.url}")
        listener.run(app)


@o.reads_data()
def review(
    model: o.ModelPath,
    data: o.DataPath,
    task: o.TaskName = None,
    unlabelled: Annotated[
        Path | None, Option(metavar="IMAGES", help="A folder or archive of photos to label.")
    ] = None,
    count: Annotated[int, Option(min=1, help="How many of those to offer at a time.")] = 60,
    manifest: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Where decisions are saved. By default, beside MODEL."),
    ] = None,
    effort: o.Effort = 1.0,
    host: Host = _LOOPBACK,
    port: Port = 0,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    device: o.Device = None,
    *,
    read: "bns.ReadOptions",
) -> None:
    """Correct and add labels in a browser, and update the task."""
    with _listening(host, port) as listener:
        from bns.server.guard import Rules
        from bns.server.review.routes import review_app
        from bns.server.review.workspace import open_workspace

        token = secrets.token_urlsafe(24)
        rules = Rules(local=listener.local, token=token, token_in_path=True, max_body_mib=128)
        with open_workspace(
            model,
            data,
            task,
            read=read,
            unlabelled=unlabelled,
            count=count,
            effort=effort,
            manifest=manifest,
            device=device,
        ) as workspace:
            _announce(f"Review {workspace.task!r} at {(url := f'{listener.url}/{token}/')}")
            tell(f"Decisions are saved in {workspace.manifest.path}. Ctrl+C ends the review.")
            if browser:
                _open_browser(url)
            listener.run(review_app(workspace, bns.Model(model, device=device), rules))


@contextmanager
def _listening(host: str, port: int) -> Iterator["Listener"]:
    """Before the model is loaded, so that a port in use is told at once."""
    from importlib.util import find_spec

    if not all(map(find_spec, ("fastapi", "prometheus_client", "python_multipart", "uvicorn"))):
        raise bns.BnsError('This needs the serve extra: pip install ".[serve]" in the clone.')
    from bns.server.hosting import listening

    with listening(host, port) as listener:
        yield listener


def _announce(line: str) -> None:
    show(line)
    sys.stdout.flush()  # A script may be waiting for the address.


def _open_browser(url: str) -> None:
    """On another thread, since a browser in the terminal would keep this one until it ends."""
    import webbrowser

    Thread(target=webbrowser.open, args=[url], daemon=True).start()
