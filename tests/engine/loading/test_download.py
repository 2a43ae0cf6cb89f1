"""Downloads through the real hub client, from a fake hub."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants

from midspan.core.completion import DownloadMessage
from midspan.core.errors import MidspanError
from midspan.engine.loading import download
from midspan.engine.loading.presets import find_preset
from midspan.engine.models.files import WEIGHT_INDEX
from tests.engine.loading.fake_hub import fake_hub

MODEL = "some/model"
FIRST, SECOND = SHARDS = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
SHARD_BYTES = 400_000
FP8_GROUPS = {"group_0": {"weights": {"type": "float", "num_bits": 8}}}


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    small = ("config.json", "tokenizer.json", "tokenizer_config.json")
    files = {name: (tiny("qwen2") / name).read_bytes() for name in small}
    files |= {name: random.Random(name).randbytes(SHARD_BYTES) for name in SHARDS}
    files[WEIGHT_INDEX] = json.dumps({"weight_map": {n: n for n in SHARDS}}).encode()
    with fake_hub() as hub:
        hub.models[MODEL] = hub.files = files
        hub.cache = tmp_path / "hub"
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in (("ENDPOINT", hub.url), ("HUB_CACHE", str(hub.cache))):
            monkeypatch.setenv(f"HF_{name}", value)
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 50_000)
        yield hub


def fetch(model=MODEL, revision="main", progress=lambda *_: None, **options):
    return download.fetch(model, revision, progress, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def partial_files(hub):
    return list(hub.cache.rglob("*.incomplete"))


def weights_sent(hub):
    return [each for each in hub.sent if each[0] in SHARDS]


def test_a_download_reports_progress_and_then_needs_no_hub(hub):
    reports = []
    folder = fetch(progress=lambda *report: reports.append(report))
    assert contents(folder) == hub.files
    assert [fraction for _, fraction in reports] == [None, *(n / 16 for n in range(1, 17))]
    assert all(isinstance(message, DownloadMessage) for message, _ in reports)
    hub.models.clear()
    assert fetch() == folder


def test_a_killed_download_keeps_its_whole_files_and_its_partial_one_goes_later(hub):
    hub.stalls_in = SECOND
    script = f"from midspan.engine.loading.download import fetch; fetch({MODEL!r}, 'main', print)"
    with subprocess.Popen([sys.executable, "-P", "-c", script], stdout=subprocess.DEVNULL) as child:
        try:
            assert hub.stalled.wait(120)
        finally:
            child.kill()
    hub.stalls_in, hub.sent = "", []
    assert contents(fetch()) == hub.files
    assert hub.sent == [(SECOND, 0)]
    [partial] = partial_files(hub)  # It might still be another process's.
    os.utime(partial, (0, time.time() - 2 * download.ABANDONED_AFTER_S))
    fetch()
    assert not partial_files(hub)


def test_a_download_that_is_called_off_is_not_tried_again(hub):
    def call_off(message, fraction):
        if fraction:
            raise MidspanError("called off")

    with pytest.raises(MidspanError, match="called off"):
        fetch(progress=call_off)
    assert len(weights_sent(hub)) == 1 and not partial_files(hub)


def test_a_connection_that_keeps_breaking_is_resumed(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    hub.breaks_after_bytes = 150_000
    assert contents(fetch()) == hub.files
    assert [start for name, start in hub.sent if name == FIRST] == [0, 150_000, 300_000]


def test_damaged_weights_are_not_kept(hub):
    hub.damages = FIRST
    with pytest.raises(MidspanError, match=f"{FIRST} of {MODEL} arrived damaged"):
        fetch()
    assert not partial_files(hub)
    hub.damages = ""
    assert contents(fetch()) == hub.files


def test_two_editors_download_each_file_once(hub):
    hub.stalls_in, is_waiting = FIRST, threading.Event()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(fetch)
        assert hub.stalled.wait(60)
        second = pool.submit(fetch, progress=lambda *_: is_waiting.set())
        assert is_waiting.wait(60)
        hub.goes_on.set()
        assert contents(first.result()) == contents(second.result()) == hub.files
    assert sorted(weights_sent(hub)) == [(FIRST, 0), (SECOND, 0)]


def test_offline_a_pinned_revision_is_refused_without_retries(hub, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        with pytest.raises(MidspanError, match="could not be downloaded"):
            fetch(revision="a" * 40)
    assert not pauses


def test_each_failure_has_its_own_message(hub):
    with pytest.raises(MidspanError, match="unknown model 'some/modle'"):
        fetch("some/modle")
    with pytest.raises(MidspanError, match="has no revision 'v9'"):
        fetch(revision="v9")
    hub.gated.add(MODEL)
    with pytest.raises(MidspanError, match="is gated: accept its terms"):
        fetch()


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("config.json", {"model_type": "gpt_bigcode"}, "'gpt_bigcode' are not supported"),
        ("config.json", {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ("config.json", {"model_type": "modernbert", "mlp_bias": True}, "mlp_bias"),
        ("config.json", {"quantization_config": {"quant_method": "awq", "bits": 4}}, "AWQ"),
        ("config.json", {"quantization_config": {"quant_method": "gptq", "bits": 4}}, "GPTQ"),
        ("config.json", {"quantization_config": {"quant_method": "fp8"}}, "FP8"),
        ("config.json", {"quantization_config": {"config_groups": FP8_GROUPS}}, "FP8"),
        ("config.json", {"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ("config.json", {"quantization": {"bits": 4, "group_size": 64}}, "4-bit"),
        ("tokenizer.json", {"decoder": {"type": "Sequence"}}, "byte-level"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("config.json", None, "has no config.json"),
    ],
)
def test_what_cannot_be_run_is_refused_before_its_weights(hub, name, changes, message):
    content = hub.files.pop(name)
    if changes:
        hub.files[name] = json.dumps(json.loads(content) | changes).encode()
    with pytest.raises(MidspanError, match=f"{MODEL} is not a usable model: .*{message}"):
        fetch()
    assert not weights_sent(hub)


GGUF_FILES = (
    "mmproj-q8_0.gguf",
    "m-f16.gguf",
    "m-iq4_k_m.gguf",
    "m.Q4_K_M.gguf",
    "big/m-q8_0-00001-of-00002.gguf",
    "big/m-q8_0-00002-of-00002.gguf",
)


@pytest.mark.parametrize(
    ("wanted", "names"),
    [("", GGUF_FILES[4:]), (":q4_k_m", ["m.Q4_K_M.gguf"]), ("/m-f16.gguf", ["m-f16.gguf"])],
)
def test_one_gguf_of_a_repository_is_fetched_once(hub, monkeypatch, wanted, names):
    hub.models[MODEL] = {name: name.encode() for name in GGUF_FILES}
    path = fetch(find_preset(MODEL + wanted).checkpoint)
    assert path.read_text() == names[0]
    assert [name for name, _ in hub.sent] == list(names)
    monkeypatch.delattr(download, "download")
    assert fetch(MODEL + wanted) == path


def test_a_gguf_that_is_missing_or_of_no_use_is_not_downloaded(hub):
    hub.models[MODEL] = {"m-q8_0.gguf": b"GGUF"}
    with pytest.raises(MidspanError, match=r"no Q4_0, and its GGUF files are m-q8_0\.gguf"):
        fetch(f"{MODEL}:Q4_0")
    hub.architecture = "gemma3"
    with pytest.raises(MidspanError, match=r"gemma3.*`engine`"):
        fetch()
    assert not hub.sent


def test_a_large_download_is_asked_for_first(hub, monkeypatch):
    asked = []
    monkeypatch.setattr(download, "UNASKED_BYTES", 2 * SHARD_BYTES - 1)
    with pytest.raises(download.TooLargeError, match="GB download"):
        fetch(agrees_to=asked.append)
    assert len(asked) == 1 and not weights_sent(hub)
    monkeypatch.setattr(download, "UNASKED_BYTES", 2 * SHARD_BYTES)
    assert contents(fetch(agrees_to=asked.append)) == hub.files


def test_a_presets_hub_id_never_resolves_against_the_working_directory(hub, tmp_path):
    hub_id, workspace = find_preset("small").checkpoint, tmp_path / "workspace"
    hub.models[hub_id] = hub.files
    (workspace / hub_id).mkdir(parents=True)
    (tmp_path / "mine.toml").write_text(f"checkpoint = '{hub_id}'")
    with contextlib.chdir(workspace):
        mine = find_preset(str(tmp_path / "mine.toml"))
        for preset in (find_preset("small"), mine):
            assert contents(fetch(preset.checkpoint)) == hub.files
        assert fetch(find_preset(hub_id).checkpoint) == workspace / hub_id
