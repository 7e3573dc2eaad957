import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bns import DataError
from bns.bench.streams import downloads

CONTENT = bytes(range(256)) * 1000


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Downloads from a server of this test's own, which sends a share of the file and waits."""
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if share := float(self.path.split("/")[1]):
                self.send_response(200)
                self.send_header("Content-Length", str(len(CONTENT)))
                self.end_headers()
                self.wfile.write(CONTENT[: int(share * len(CONTENT))])
            over.wait(10)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "cached_assets_path", lambda *names: tmp_path)

    def fetch(share, listener):
        base = f"http://127.0.0.1:{server.server_port}/{share}/"
        checksums = {"data.bin": hashlib.sha256(CONTENT).hexdigest()}
        return downloads.Download("data", base, checksums).fetch(listener)

    yield fetch
    over.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_stalled_download_is_given_up(fetch, share, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "STALL_SECONDS", 0.05)
    with pytest.raises(DataError, match=r"data\.bin could not be downloaded: .*timed out.*--data"):
        fetch(share, lambda event: None)
    assert not list(tmp_path.iterdir())


def test_a_download_tells_its_progress(fetch):
    events = []
    assert fetch(1, events.append).read_bytes() == CONTENT
    shares = [event.done for event in events[1:]]
    assert shares == sorted(shares)
    assert shares[0] < shares[-1] == 1
