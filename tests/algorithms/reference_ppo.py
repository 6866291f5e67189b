"""PPO in plain NumPy, from the papers, to say what tfrl's updates should give.

It covers one hidden layer, one vector observation and one discrete action. Gradients are central
differences, so it shares nothing with TensorFlow.
"""

import numpy as np

WEIGHT_NAMES = [
    f"{side}/{layer}/{kind}"
    for side in ("actor", "critic")
    for layer in ("encoder_0", "head")
    for kind in (0, 1)  # The kernel and the bias.
]
DEFAULTS = {
    "gamma": 0.99,
    "use_GAE": True,
    "gae_lambda": 0.95,
    "n_step": None,
    "normalize_advantages": True,
    "runtime_advantage": False,
    "clip_range": 0.2,
    "value_loss": "vanilla",
    "value_clip_range": 0.2,
    "value_coefficient": 0.5,
    "entropy_coefficient": 0.01,
    "epoch_count": 4,
    "minibatch_size": 256,
    "learning_rate": 3e-4,
    "weight_decay": 0.0,
    "max_gradient_norm": 0,
    "advantage_scale": "running",
    "optimizer_kwargs": {},
    "normalize_rewards": True,
    "normalize_observations": True,
    "observation_clip": 10.0,
    "activation": "tanh",
}


class ReferencePpo:
    def __init__(self, weights, **flags):
        """weights: in the order of `WEIGHT_NAMES`."""
        vars(self).update(DEFAULTS | flags)
        self.shapes = [each.shape for each in weights]
        self.weights = np.concatenate([np.ravel(each) for each in weights])
        self.first_moment = self.second_moment = self.steps = 0
        self.advantage_sums = np.zeros(2)
        self.past_observations, self.past_returns, self.running_return = [], [], 0

    def update(self, batch, order):
        """order [gradient steps, size] is the shuffle; only its shape is checked here."""
        trajectory, rewards = batch.trajectory, batch.reward[..., 0]
        seen = trajectory.observation["observation"].reshape(-1, 2)
        actions = trajectory.action.choices.ravel()
        size = min(self.minibatch_size, len(seen))
        assert order.shape == (self.epoch_count * len(seen) // size, size)

        earlier = list(self.past_returns)
        ends = trajectory.terminated | trajectory.truncated
        for reward, ended in zip(rewards, ends, strict=True):
            self.past_returns += list(total := self.gamma * self.running_return + reward)
            self.running_return = total * ~ended
        if self.normalize_rewards:  # The first batch has only its own returns to go by.
            rewards = rewards / np.std(earlier or self.past_returns)

        log_probs, values = self.forward(self.weights, seen)
        old_log_prob = log_probs[np.arange(len(seen)), actions]
        returns = self.returns(trajectory, rewards, values.reshape(rewards.shape)).ravel()
        count = len(seen)
        self.advantage_sums = 0.95 * self.advantage_sums + [count, count * np.var(returns - values)]
        running_std = np.sqrt(self.advantage_sums[1] / self.advantage_sums[0])
        for rows in order:
            baseline = self.forward(self.weights, seen)[1] if self.runtime_advantage else values
            advantages = (returns - baseline)[rows]
            if self.normalize_advantages:
                mean = advantages.mean()
                std = running_std if self.advantage_scale == "running" else advantages.std()
                advantages = (advantages - mean) / (std + 1e-4 * abs(mean) + 1e-8)
            data = [each[rows] for each in (seen, actions, old_log_prob, values, returns)]
            self.adam_step(self.gradient(*data, advantages))

        self.past_observations += list(seen)

    def forward(self, weights, seen):
        if self.normalize_observations:
            past = self.past_observations
            mean, variance = (np.mean(past, 0), np.var(past, 0)) if past else (0, 1)
            limit = self.observation_clip
            seen = np.clip((seen - mean) / np.sqrt(variance + 1e-8), -limit, limit)
        ends = np.cumsum([np.prod(each) for each in self.shapes])[:-1]
        parts = list(map(np.reshape, np.split(weights, ends), self.shapes))
        activate = {"tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}[self.activation]
        logits, values = (activate(seen @ a + b) @ c + d for a, b, c, d in (parts[:4], parts[4:]))
        return logits - np.log(np.exp(logits).sum(-1, keepdims=True)), values[:, 0]

    def returns(self, trajectory, rewards, values):
        """The value, plus the discounted sum of TD errors up to an episode's or batch's end."""
        final = trajectory.final_observation["observation"].reshape(-1, 2)
        final_values = self.forward(self.weights, final)[1].reshape(values.shape)
        decay = self.gamma * (self.gae_lambda if self.use_GAE else 1)
        returns = values.copy()
        for start, column in np.ndindex(values.shape):
            for t in range(start, len(values))[: self.n_step]:
                is_over = trajectory.terminated[t, column]
                is_cut = is_over or trajectory.truncated[t, column] or t == len(values) - 1
                following = final_values[t, column] if is_cut else values[t + 1, column]
                error = rewards[t, column] + self.gamma * following * ~is_over - values[t, column]
                returns[start, column] += decay ** (t - start) * error
                if is_cut:
                    break
        return returns

    def loss(self, weights, seen, actions, old_log_prob, old_values, returns, advantages):
        log_probs, values = self.forward(weights, seen)
        log_prob = log_probs[np.arange(len(seen)), actions]
        ratio = np.exp(log_prob - old_log_prob)
        clipped = np.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        gain = np.minimum(ratio * advantages, clipped * advantages)
        error = (values - returns) ** 2
        if self.value_loss == "pvo":
            near = np.clip(values, *(old_values + k * self.value_clip_range for k in (-1, 1)))
            error = np.maximum(error, (near - returns) ** 2)
        entropy = -(np.exp(log_probs) * log_probs).sum(-1)
        return np.mean(self.value_coefficient * error - gain - self.entropy_coefficient * entropy)

    def gradient(self, *data):
        nudges = 1e-7 * np.eye(len(self.weights))
        above, below = (
            np.array([self.loss(each, *data) for each in self.weights + sign * nudges])
            for sign in (1, -1)
        )
        gradient = (above - below) / 2e-7
        return gradient * min(1, (self.max_gradient_norm or np.inf) / np.linalg.norm(gradient))

    def adam_step(self, gradient):
        """In the form at the end of section 2 of Kingma and Ba, with decoupled weight decay."""
        beta_1, beta_2 = self.optimizer_kwargs.get("beta_1", 0.9), 0.999
        self.steps += 1
        self.first_moment = beta_1 * self.first_moment + (1 - beta_1) * gradient
        self.second_moment = beta_2 * self.second_moment + (1 - beta_2) * gradient**2
        rate = self.learning_rate * np.sqrt(1 - beta_2**self.steps) / (1 - beta_1**self.steps)
        self.weights = self.weights * (1 - self.learning_rate * self.weight_decay)
        self.weights -= rate * self.first_moment / (np.sqrt(self.second_moment) + 1e-5)
