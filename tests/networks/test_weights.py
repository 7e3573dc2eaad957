"""Finding pretrained weights, and their licences."""

import errno
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub.file_download
import pytest
import timm
import torch
from shapes import pictures

import bns
from bns.networks import encoder, weights
from bns.networks.pretrained import full_name, licence_of, patch_size

COMMIT = "c0" * 20


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub of this test's own, and an empty cache. It serves `content` for every file."""

    class Hub(BaseHTTPRequestHandler):
        status, content, missing_bytes, asked = 200, b"weights", 0, []

        def do_HEAD(self):
            self.asked.append(self.path)
            self.send_response(self.status)
            revision = self.path.split("/")[4]
            self.send_header("X-Repo-Commit", COMMIT if revision == "main" else revision)
            self.send_header("ETag", '"tag"')
            self.send_header("Content-Length", str(len(self.content) + self.missing_bytes))
            self.end_headers()

        def do_GET(self):
            if "/resolve/" not in self.path:
                return self.send_error(404)
            self.do_HEAD()
            self.wfile.write(b"" if self.missing_bytes else self.content)

    server = HTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "ENDPOINT", address)
    for module in constants, huggingface_hub.file_download:  # Before 1.0, the second has a copy.
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    assert huggingface_hub.hf_hub_url("a/b", "c").startswith(address)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # Between its retries.
    yield Hub
    # Before 1.0, an open session would ignore the offline mode of a later test.
    getattr(huggingface_hub.utils, "reset_sessions", lambda: None)()
    server.shutdown()
    server.server_close()


def load(network="resnet18.a1_in1k"):
    return weights.load_pretrained(network, 32, None, "name it")


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (404, "has no model.safetensors.*Choose another network"),
        (401, "refuses access.*HF_TOKEN"),
        (403, "refuses access.*HF_TOKEN"),
        (503, "HTTP 503. Try again later"),
    ],
)
def test_a_refused_download_says_why(hub, status, words):
    hub.status = status
    with pytest.raises(bns.BnsError, match=words) as raised:
        load()
    assert "internet" not in str(raised.value)


def test_a_download_that_is_cut_short_says_so(hub):
    hub.missing_bytes = 100
    with pytest.raises(bns.BnsError, match=r"broke off.*Try again"):
        load()


def test_a_full_cache_is_not_blamed_on_the_network(hub, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(bns.BnsError, match=r"No space left.*HF_HOME"):
        load()


def test_weights_are_fetched_from_where_timm_keeps_them(hub):
    hub.status = 404
    with pytest.raises(bns.BnsError, match=r"co/timm/vit_base_patch32_clip_224\.openai in"):
        load("vit_base_patch32_clip_quickgelu_224.openai")
    assert "/timm/vit_base_patch32_clip_224.openai/resolve/main/model.safetensors" in hub.asked
    with pytest.raises(bns.BnsError, match="not on the Hugging Face hub"):
        load("vit_huge_patch14_gap_224.in1k_ijepa")


def test_the_encoder_is_one_revision_and_is_fetched_once(hub, encoder_folder):
    hub.content = (encoder_folder / "model.safetensors").read_bytes()
    fetched = encoder.Encoder(None)
    revisions = {path.split("/")[4] for path in hub.asked if "/resolve/" in path}
    assert revisions == {"bbd144b3e5565108aad885f145491d11bc6ce807"}
    hub.asked.clear()
    torch.testing.assert_close(encoder.Encoder(None).state_dict(), fetched.state_dict())
    assert not hub.asked


def test_a_short_name_keeps_timms_choice_unless_its_licence_is_restrictive():
    assert full_name("resnet50") == "resnet50.a1_in1k"
    assert full_name("resnext101_32x4d") == "resnext101_32x4d.gluon_in1k"
    with pytest.raises(bns.BnsError, match=r"convnextv2_atto\.fcmae \(licence: cc-by-nc-4\.0\)"):
        full_name("convnextv2_atto")
    assert full_name("convnextv2_atto.fcmae") == "convnextv2_atto.fcmae"


def test_no_short_name_gives_weights_of_a_restrictive_licence():
    def chosen(name):
        try:
            return timm.get_pretrained_cfg(full_name(name)).license
        except bns.BnsError:
            return "refused"

    restricted = {
        name.partition(".")[0]
        for name in timm.list_pretrained()
        if "-nc-" in (timm.get_pretrained_cfg(name).license or "")
    }
    assert set(map(chosen, restricted)) <= {"apache-2.0", "bsd-3-clause", "mit", "refused"}


@pytest.mark.parametrize(
    ("network", "licence"),
    [
        ("vit_small_patch14_dinov2.lvd142m", "apache-2.0"),
        ("convnextv2_atto.fcmae", "cc-by-nc-4.0"),
        ("resnet18.local-0123456789ab", "unknown"),
        ("no_such_network.tag", "unknown"),
    ],
)
def test_a_name_has_the_licence_that_timm_states(network, licence):
    assert licence_of(network) == licence


def test_a_folder_has_the_licence_that_it_states(timm_folder):
    folder = timm_folder("test_resnet")
    name = full_name(str(folder))
    assert licence_of(name, folder) == "unknown"
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"]["license"] = "cc-by-nc-4.0"
    (folder / "config.json").write_text(json.dumps(config))
    assert licence_of(name, folder) == "cc-by-nc-4.0"


def test_a_hybrid_vit_learns_at_any_size_that_it_sees_whole(tmp_path, timm_folder):
    folder = timm_folder("vit_tiny_r_s16_p8_224")
    assert patch_size(full_name(str(folder))) == 32
    model, (images, labels) = bns.Model(tmp_path / "model"), pictures("ab", 10, side=64)
    with pytest.raises(bns.BnsError, match="that 32 divides"):
        model.learn((images, labels), "task", network=folder, image_size=80)
    model.learn((images, labels), "task", network=folder, image_size=64, effort=0.05)
    assert list(model.predict(images).labels) == labels
