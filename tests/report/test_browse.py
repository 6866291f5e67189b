import http.client
import re
import signal
import subprocess
import sys

import pytest

from tests.support.rig import made_up_run, page_data, serving

pytestmark = pytest.mark.quick


def get(port, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path, headers=headers)
    answer = connection.getresponse()
    return answer.status, answer.read().decode(), answer.headers


@pytest.fixture
def port(tmp_path):
    run = made_up_run(tmp_path / "logs/run", score=3)
    secret = made_up_run(tmp_path / "logs_private/run", env_type="secret")
    (run / ".hidden").write_text("secret")
    (run / "visible").symlink_to(run / ".hidden")
    (tmp_path / "logs/config.json").write_text("{}")
    (run / "page.html").write_text("<script></script>")
    (run / "link.txt").symlink_to(secret / "config.json")
    (tmp_path / "logs/linked").symlink_to(secret)
    (tmp_path / "logs/borrowed").mkdir()
    (tmp_path / "logs/borrowed/config.json").symlink_to(secret / "config.json")
    with serving(tmp_path / "logs") as server:
        assert server.server_address[0] == "127.0.0.1"
        yield server.server_address[1]


def test_nothing_outside_the_folder_is_served(port, tmp_path):
    for path in (
        "/../logs_private/run/config.json",
        "/%2e%2e/logs_private/run/config.json",
        "/run/..%2f..%2flogs_private/run/config.json",
        f"/{tmp_path}/logs_private/run/config.json",
        "/run/link.txt",
        "/run/.hidden",
        "/run/visible",
        "/run/%00",
        "/" + "x" * 5000,
        "/linked/",
        "/linked/index.html",
        "/borrowed/",
    ):
        status, body, _ = get(port, path)
        assert status in (404, 422) and "secret" not in body, path
    assert "secret" not in get(port, "/")[1]
    assert get(port, "/run/", Host="elsewhere.invalid")[0] == 403


def test_only_what_pages_link_to_is_served(port, tmp_path):
    run, episode = tmp_path / "logs/run", "episodes/test_step1"
    linked = ["test_results.log"]
    linked += [f"{episode}/{each}" for each in ("player.js", "episode.log", "thumbnail.png")]
    others = ["credentials.json", "checkpoints/best.npz", "test_results_mine.log", "page.html"]
    others += [f"{episode}/episode.json", f"{episode}/notes.log", "episodes/mine/episode.log"]
    others += ["../credentials.json", "../comparison.html", "../other/episodes/a/episode.json"]
    others += ["../other/episodes/a/player.js"]
    for name in linked + others:
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text("text")
    (run / episode / "value.png").symlink_to(run / "config.json")
    for name in linked:
        assert get(port, f"/run/{name}")[:2] == (200, "text")
    for name in (*others, "config.json", "metrics.jsonl", f"{episode}/value.png"):
        assert get(port, f"/run/{name}".replace("run/../", ""))[0] == 404, name


def test_pages_are_made_afresh_and_nothing_is_written(port, tmp_path):
    before = set(tmp_path.rglob("*"))
    borrowed, run = page_data(get(port, "/")[1])["runs"]
    assert (run["step"], run["reward"], run["test"]) == (400, 4, 3) and "link" in borrowed[
        "problem"
    ]
    assert get(port, "/run")[2]["Location"] == "./run/"
    status, page, headers = get(port, "/run/index.html", Host=f"localhost:{port}")
    assert status == 200 and page_data(page)["name"] == "run"
    assert get(port, "/run/", **{"If-None-Match": headers["ETag"]})[0] == 304
    assert set(tmp_path.rglob("*")) == before


def test_bad_arguments(port, command, tmp_path):
    assert f"--port={port}: " in command("browse", str(tmp_path), port=port)[2]
    assert "not a folder" in command("browse", str(tmp_path / "nowhere"))[2]
    assert "one folder" in command("browse", "a", "b")[2]


def test_the_command_serves_logs_without_tensorflow(tmp_path):
    made_up_run(tmp_path / "logs/seeds/seed_1")
    script = (
        "import sys; from tfrl.cli.main import main; print(main(), 'tensorflow' in sys.modules)"
    )
    arguments = [sys.executable, "-c", script, "browse", "--port=0"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r"127.0.0.1:(\d+)", process.stdout.readline())[1])
            pages = [page_data(get(port, path)[1]) for path in ("/", "/seeds/", "/seeds/seed_1/")]
        finally:
            process.send_signal(signal.SIGINT)
        assert process.stdout.read().endswith("0 False\n")
    assert "runs" in pages[0] and "groups" in pages[1] and "episodes" in pages[2]


def test_a_folder_with_more_than_sound_seeds_is_listed(port, tmp_path):
    for name in ("mixed/seed_1", "mixed/baseline", "torn/seed_1", "torn/seed_2"):
        made_up_run(tmp_path / "logs" / name)
    (tmp_path / "logs/torn/seed_2/config.json").write_text("{")
    for path in ("/mixed/", "/torn/"):
        assert len(page_data(get(port, path)[1])["runs"]) == 2
