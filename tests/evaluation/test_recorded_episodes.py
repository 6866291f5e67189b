"""What a test's flags and an episode's end do to the episodes that it shows and compares."""

from tests.support.recorded import copy_of
from tfrl.commands import test as test_command
from tfrl.evaluation import episode


def test_a_true_end_has_no_discount_and_a_gif_can_be_left_out(
    shared_run, command, tmp_path, monkeypatch
):
    traces, build = [], episode.EpisodeTrace

    def kept(*arguments, **named):
        traces.append(build(*arguments, **named))
        return traces[-1]

    monkeypatch.setattr(episode, "EpisodeTrace", kept)
    run = copy_of(shared_run(env_type="CartPole-v1"), tmp_path)
    flags = {"episode_count": 1, "show_episodes": "all", "save_episode_gif": False}
    assert command("test", log_dir=run, save_episode_screen=True, **flags)[0] == 0
    *earlier, last = traces[0].steps.discount
    assert set(earlier) == {0.99} and last == 0
    (shown,) = run.glob("episodes/test*")
    assert list(shown.glob("screens/*.png")) and not (shown / "episode.gif").exists()


def test_baselines_sample_when_the_agent_does(shared_run, command, tmp_path, monkeypatch):
    asked, open_baselines = [], test_command.open_baselines

    def noted(entries, spec, greedy, trusted):
        asked.append(greedy)
        return open_baselines(entries, spec, greedy, trusted)

    monkeypatch.setattr(test_command, "open_baselines", noted)
    flags = {"episode_count": 1, "show_episodes": "none", "baselines": "random", "greedy": False}
    assert command("test", log_dir=copy_of(shared_run(), tmp_path), **flags)[0] == 0
    assert asked == [False]
