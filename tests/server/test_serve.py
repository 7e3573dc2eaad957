import io
import json
import os
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from shapes import QUICK, files, pictures
from typer.testing import CliRunner

import bns
from bns.cli.main import app
from bns.inference import classifier
from bns.server import guard, schema
from bns.server.guard import MIB, Rules
from bns.server.live import LiveModel
from bns.server.service import service
from bns.server.uploads import MAX_IMAGES


def png(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


IMAGES = [png(image) for image in pictures("abc", 4, seed=5)[0]]


@pytest.fixture
def serve(study, host):
    def serve(model=study / "model", max_queue=64, **rules):
        rules = Rules(**{"local": True, "token": None} | rules)
        return host(service(LiveModel(model), rules, max_queue))

    return serve


@pytest.fixture
def gate(monkeypatch):
    """Holds the networks back until it is set, and lists the size of each batch."""
    gate, answer = Event(), classifier.answer
    gate.sizes = []

    def held(classifiers, batches, *rest):
        gate.sizes.append(len(batches[0].names))
        assert gate.wait(300)
        return answer(classifiers, batches, *rest)

    monkeypatch.setattr(classifier, "answer", held)
    monkeypatch.setattr("bns.server.batching.usable_cpus", lambda: 1)
    yield gate
    gate.set()


def ask(client, image=IMAGES[0], **query):
    return client.post("/v1/predict", params={"task": "bands"} | query, content=image)


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for one in families for s in one.samples}


def until(condition):
    end = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("query", "form"),
    [
        ({"task": "bands"}, schema.OneTask),
        ({"task": "bands", "top": 2, "min_probability": 0.8, "unknown": True}, schema.OneTask),
        ({"task": "other", "fast": True}, schema.OneTask),
        ({"task": "tags"}, schema.OneTask),
        ({"task": "all", "top": 1}, schema.AllTasks),
        ({"task": "auto", "unknown": True}, schema.PickedTasks),
    ],
)
def test_the_answer_is_what_predict_prints(serve, study, query, form):
    (broken := study / "broken.png").write_bytes(b"no image")
    paths = [broken, *sorted(study.glob("new/*")), *sorted(study.glob("data/[ab]/*"))]
    flags = [f"--{k.replace('_', '-')}{'' if v is True else f'={v}'}" for k, v in query.items()]
    printed = CliRunner().invoke(
        app, ["predict", str(study / "model"), *map(str, paths), "--json", *flags]
    )
    uploads = [("images", (str(path), path.read_bytes())) for path in paths]
    answer = serve().post("/v1/predict", params=query, files=uploads).json()
    assert answer == json.loads(printed.stdout)
    assert form.model_validate(answer).model_dump(exclude_unset=True) == answer


def test_waiting_requests_share_a_batch_and_each_gets_its_own_answer(serve, study, gate):
    client = serve()
    questions = [(image, task) for image in IMAGES for task in ("bands", "all")]
    with ThreadPoolExecutor(len(questions)) as pool:
        coming = [pool.submit(ask, client, image, task=task) for image, task in questions]
        until(lambda: metrics(client)["bns_queued_requests",] == len(questions))
        gate.set()
        together = [one.result().json() for one in coming]
    assert max(gate.sizes) > 1
    assert together == [ask(client, image, task=task).json() for image, task in questions]


def test_the_next_request_sees_each_change_and_none_fails_meanwhile(serve, study):
    client, model, over, seen = serve(), bns.Model(study / "model"), Event(), set()

    def load():
        while not over.wait(0.02):
            answer = ask(client).raise_for_status().json()
            seen.add((answer["version"], answer["predictions"][0]["probability"]))

    def now():
        truth = model.predict(Image.open(io.BytesIO(IMAGES[0])), "bands")
        answer = ask(client).json()
        pair = answer["version"], answer["predictions"][0]["probability"]
        assert pair == (truth.version, truth[0].probability)
        return pair

    with ThreadPoolExecutor(1) as pool:
        loading, first = pool.submit(load), now()
        try:
            model.update(pictures("abd", 20, seed=3), "bands", effort=0.1, force=True)
            second = now()
            assert client.get("/v1/tasks").json()["tasks"][0] == {
                "name": "bands",
                "version": 2,
                "classes": [*"abcd"],
            }
            model.rollback("bands")
            assert now() == first != second
            before = files(model.path)
            assert model.remove("other").leftovers is None
        finally:
            over.set()
        loading.result()
    assert seen and seen <= {first, second}
    assert len(files(model.path)) < len(before)
    assert ask(client, task="other").status_code == 404
    assert not [key for key in metrics(client) if "other" in key]
    assert ask(client, task="auto").json()["versions"] == {"bands": 1, "tags": 1}


def test_a_threshold_and_a_new_name_are_followed(serve, study):
    client, model = serve(), bns.Model(study / "model")
    assert ask(client, task="all").json()["tasks"][0]["version"] == 1
    model.threshold(study / "data", "bands", recall={"c": 0.99})
    model.rename("bands", to="stripes", classes={"a": "first"})
    truth = model.predict([Image.open(io.BytesIO(one)) for one in IMAGES], "stripes")
    parts = [ask(client, one, task="all").json()["tasks"] for one in IMAGES]
    served = [one["predictions"][0] for its in parts for one in its if one["task"] == "stripes"]
    assert [row["label"] for row in served] == truth.labels
    assert ask(client).status_code == 404


def test_a_half_copied_change_is_taken_up_once_it_is_whole(serve, study, monkeypatch):
    monkeypatch.setattr("bns.server.live.RETRY_SECONDS", 0)
    client, newer = serve(), bns.Model(shutil.copytree(study / "model", study / "newer"))
    newer.update(pictures("ab", 9, seed=3), "bands", effort=0.1, force=True)
    shutil.copy(newer.path / "bns-model.json", study / "model")
    assert (ask(client).json()["version"], metrics(client)["bns_model_stale",]) == (1, 1)
    shutil.copytree(newer.path, study / "model", dirs_exist_ok=True)
    assert (ask(client).json()["version"], metrics(client)["bns_model_stale",]) == (2, 0)


def test_a_read_only_export_is_served_and_left_as_it_was(serve, study):
    bns.Model(study / "model").export(out := study / "export", "bands", familiarity=True)
    for path in out, *out.rglob("*"):
        path.chmod(0o555)
    before, client = files(out), serve(out)
    assert client.post("/v1/predict", content=IMAGES[0]).json() == ask(serve()).json()
    assert ask(client, task="auto").json()["predictions"][0]["task"] == "bands"
    assert files(out) == before


def test_metrics_show_drift_under_any_task_name(serve, study):
    name = 'a "b" \\ {c}'
    bns.Model(study / "model").learn(pictures("ab", 40), name, **QUICK)
    client, blank = serve(), png(np.full((16, 16), 255, np.uint8))
    answers = [ask(client, one, task=name).json() for one in (*IMAGES[:6], blank, blank)]
    strange = [answer["predictions"][0]["familiarity"] < 0.05 for answer in answers]
    ask(client, task="no such task")
    found = metrics(client)
    assert strange[-1] and not all(strange)
    assert found["bns_unfamiliar_share", name] == sum(strange) / 8
    assert found["bns_unfamiliar_images_total", name] == sum(strange)
    assert (found["bns_images_total", name], found["bns_images_total", "bands"]) == (8, 0)
    assert (found["bns_requests_total", "200"], found["bns_requests_total", "404"]) == (8, 1)


def test_bad_requests_are_refused_with_their_cause(serve, study):
    client, path = serve(max_body_mib=1), str(next(study.glob("new/*")))
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    refusals = [
        (422, "damaged or no image", {"content": b"text"}),
        (422, "empty", {"content": b""}),
        (422, "cannot be read", {"content": IMAGES[0][:80]}),
        (422, "cannot be read", {"content": path}),
        (422, "cannot be read", {"files": {"image": (path, b"")}}),
        (400, "'path' is no file", {"files": {"path": (None, path)}}),
        (400, "multipart", {"content": b"junk", "headers": form}),
        (400, "empty", {"content": b"--x--\r\n", "headers": form}),
        (400, f"up to {MAX_IMAGES}", {"files": [("i", IMAGES[0])] * (MAX_IMAGES + 1)}),
        (413, "over 1 MiB", {"content": bytes(MIB + 1)}),
        (413, "over 1 MiB", {"content": iter([bytes(MIB), b"x"])}),
        (404, "no task 'band'", {"params": {"task": "band"}}),
        (422, "3 tasks", {"params": {}}),
        (422, "top:", {"params": {"top": 0}}),
        (422, "min_probability:", {"params": {"min_probability": "nan"}}),
        (422, "min-probability:", {"params": {"min-probability": 0.5}}),
    ]
    for status, cause, request in refusals:
        body = {} if "files" in request else {"content": IMAGES[0]}
        answer = client.post("/v1/predict", **{"params": {"task": "bands"}} | body | request)
        assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), answer.text
    assert ask(client).status_code == 200


def test_a_full_queue_refuses_at_once_and_recovers(serve, gate):
    client = serve(max_queue=1)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ask, client)
        until(lambda: gate.sizes)
        refused, health = ask(client), client.get("/health")
        gate.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert [one.status_code for one in (health, first.result(), ask(client))] == [200] * 3


def half_a_request(client):
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    head = "POST /v1/predict?task=bands HTTP/1.1\r\nHost: localhost\r\n"
    connection.sendall(f"{head}Content-Length: {len(IMAGES[0])}\r\n\r\n".encode() + IMAGES[0][:10])
    return connection


def test_a_stalled_upload_gives_up_its_place(serve, monkeypatch):
    client = serve(max_queue=1)
    with monkeypatch.context() as patch:
        patch.setattr(guard, "BODY_SECONDS", 0.05)
        with half_a_request(client) as connection:
            assert connection.recv(12) == b"HTTP/1.1 408"
    assert ask(client).status_code == 200


def test_other_sites_are_refused(serve):
    client = serve()
    for headers, status in [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Origin": str(client.base_url)}, 200),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "127.0.0.1.example", "Origin": "http://127.0.0.1.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert client.get("/v1/tasks", headers=headers).status_code == status, headers


def test_a_token_guards_all_but_health(serve):
    client = serve(local=False, token="secret")
    client.headers["Host"] = "models.example"
    assert client.get("/health").status_code == 200
    for header, status in (b"", 401), (b"Bearer secre\xe9", 401), (b"Bearer secret", 200):
        client.headers = {"Host": "models.example", "Authorization": header}
        answers = [ask(client), *map(client.get, ("/v1/tasks", "/metrics", "/openapi.json"))]
        assert {answer.status_code for answer in answers} == {status}
    assert set(answers[-1].json()["paths"]) == {"/health", "/v1/tasks", "/v1/predict", "/metrics"}


def test_the_command_refuses_what_it_cannot_serve_safely(study, monkeypatch):
    def error(*words):
        return str(CliRunner().invoke(app, ["serve", *map(str, words)]).exception)

    assert "needs a token" in error(study / "model", "--host", "0.0.0.0", "--port", 0)
    assert "no model" in error(study / "nothing", "--port", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in error(study / "model", "--port", taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "serve extra" in error(study / "model")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_sigterm_lets_a_request_finish(study, launch):
    process, client = launch("serve", study / "model")
    with half_a_request(client) as connection:
        until(lambda: metrics(client)["bns_queued_requests",])
        process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        connection.sendall(IMAGES[0][10:])
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert process.wait(300) == 0
