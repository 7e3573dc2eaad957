import json
import subprocess
from importlib.metadata import PathDistribution

import pytest

from bns.bench import environment
from bns.bench.environment import code_at


def git(folder, *words):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True).strip()


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "src/bns").mkdir(parents=True)
    (tmp_path / "src/bns/__init__.py").touch()
    for words in ["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]:
        git(tmp_path, *words)
    return tmp_path


@pytest.fixture
def install(checkout, monkeypatch):
    """Puts bns into an environment that lies inside the checkout."""

    def into_environment(origin):
        package, info = checkout / ".venv/bns", checkout / ".venv/bns-7.0.dist-info"
        for folder in package, info:
            folder.mkdir(parents=True)
        (package / "__init__.py").touch()
        (info / "METADATA").write_text("Name: bns\nVersion: 7.0\n")
        if origin:
            (info / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.setattr(environment, "distribution", lambda name: PathDistribution(info))
        return package

    return into_environment


@pytest.mark.parametrize(
    ("changed", "dirty"),
    [("runs.jsonl", False), ("src/bns/__init__.py", True), ("src/bns/new.py", True)],
)
def test_a_checkout_is_dirty_only_if_its_source_has_changed(checkout, changed, dirty):
    (checkout / changed).write_text("x = 1")
    code = code_at(checkout / "src/bns")
    assert (code["commit"], code["dirty"]) == (git(checkout, "rev-parse", "HEAD"), dirty)


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize("commit", [None, "c" * 40])
def test_an_installed_package_has_the_commit_it_came_from(install, commit, has_git, monkeypatch):
    package = install(commit and {"vcs_info": {"vcs": "git", "commit_id": commit}})
    if not has_git:
        monkeypatch.setenv("PATH", "")
    assert code_at(package) == {"release": "7.0", "commit": commit, "dirty": False}


def test_a_copy_of_the_source_never_takes_the_installed_commit(install, tmp_path_factory):
    install({"vcs_info": {"vcs": "git", "commit_id": "c" * 40}})
    assert code_at(tmp_path_factory.mktemp("copy"))["commit"] is None
