"""A test's episodes do not depend on how they are run."""

import pytest

import tfrl


@pytest.mark.parametrize("source", ["numpy", "python", "space"])
def test_a_tests_result_depends_on_neither_threads_nor_back_end(source, train):
    flags = {"env_type": "tests.support.envs.contract:Draws", "env_kwargs": {"source": source}}
    here, apart = (
        train(backend, **flags, env_backend=backend, max_timestep=16, validation_episode_count=0)
        for backend in ("gymnasium", "subprocess")
    )

    def episodes(folder, threads, environments):
        settings = {"episode_count": 12, "greedy": False, "show_episodes": "none", "redo": True}
        settings |= {"thread_count": threads, "environment_count": environments}
        return tfrl.test(folder, settings).episodes

    first = episodes(here, 1, 4)
    assert first == episodes(here, 3, 3) == episodes(apart, 2, 2)
    assert len({row["value"] for row in first}) == 12
