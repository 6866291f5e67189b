"""Follows docs/tutorial.md as a reader would: saves its files, and runs its commands."""

import re
import runpy
import shlex
import sys

from tests.support.rig import ROOT, as_arguments, rows

PAGE = (ROOT / "docs/tutorial.md").read_text()
SHORTENED = {
    ("train", "--log_dir=logs/clone"): {
        "max_timestep": 2,
        "cloning_patience": 0,
        "demonstration_count": 10,
        "validation_episode_count": 0,
        "compilation": "eager",
    },
    ("test", "--log_dir=logs/clone"): {"episode_count": 10},
    ("train", "--log_dir=logs/tuned"): {
        "max_timestep": 6000,
        "cloning_patience": 2,
        "demonstration_count": 100,
        "validation_episode_count": 0,
    },
    ("test", "--log_dir=logs/tuned"): {"episode_count": 30},
}
"""Flags for the commands of the last step, which run without pictures. The others run as typed.

The clone barely trains, since test_cloning.py shows that one does what its teacher does.
"""


def shortened(name, arguments):
    for (command, folder), flags in SHORTENED.items():
        if name == command and folder in arguments:
            kept = [each for each in arguments if each[2:].partition("=")[0] not in flags]
            return [*kept, *as_arguments(flags), "--show_episodes=none"]
    return arguments


def files():
    """Each Python block, by the file name that ends the sentence before it."""
    return dict(re.findall(r"`(\w+\.py)`:\n\n```python\n(.*?)```", PAGE, re.DOTALL))


def commands():
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    return [shlex.split(line) for line in script.replace("\\\n", " ").splitlines()]


def test_the_tutorial_ends_with_an_exported_policy_that_holds_the_temperature(
    command, capsys, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert len(files()) == PAGE.count("```python")
    for name, code in files().items():
        assert "tfrl" not in code
        (tmp_path / name).write_text(code)

    printed = {}
    for program, name, *arguments in commands():
        if program == "python":
            try:
                runpy.run_path(name, run_name="__main__")
            finally:
                sys.modules.pop("thermostat", None)
            printed[name] = capsys.readouterr().out
        else:
            status, out, errors = command(name, *shortened(name, arguments))
            printed.setdefault(name, out)
            assert (program, status, errors) == ("tfrl", 0, "")
    assert list(printed) == ["check", "train", "test", "export", "act.py"]

    assert f"```text\n{printed['check']}```" in PAGE
    folder = tmp_path / "logs/thermostat"
    assert (folder / "index.html").exists() and list(folder.glob("episodes/*/episode.gif"))

    # Random play returns about -80, and succeeds in about a fifth of its episodes.
    (result,) = rows(folder / "test_statistics.log")
    assert result["extrinsic_reward"] > -15 and result["success"] >= 0.95

    target, *temperatures = map(float, re.findall(r"\d+\.\d", printed["act.py"]))
    assert len(temperatures) == 20 and abs(temperatures[0] - target) > 2
    assert all(abs(each - target) < 1 for each in temperatures[10:])

    clone, tuned = (
        rows(tmp_path / f"logs/{each}/test_statistics.log")[0] for each in ("clone", "tuned")
    )
    margins = {name: each["difference"] for name, each in clone["baselines"].items()}
    assert margins["random"] > margins["rules.py:dead_band"] + 20  # The rule beats random play.
    assert tuned["baselines"]["rules.py:dead_band"]["verdict"] == "better"
