"""Steers Stable-Baselines3's DQN or SAC by the Q-step, as docs/deep-rl.md describes it."""

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback

import lrpilot

UPDATES_PER_STEP, SAMPLES = 50, 128


class QStepPilot(BaseCallback):
    """For a model that makes one update after each rollout."""

    def _on_training_start(self):
        model = self.model
        updates = (model._total_timesteps - model.learning_starts) // model.train_freq.frequency
        self._run = lrpilot.start(
            rate=model.learning_rate, learner="off-policy", horizon=updates // UPDATES_PER_STEP
        )
        model.lr_schedule = lambda _: self._run.rate
        self._batch = None

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        if self.model._n_updates % UPDATES_PER_STEP == UPDATES_PER_STEP - 1:
            self._batch = self.model.replay_buffer.sample(SAMPLES)
            self._before = self._values()
            self._errors = self._targets() - self._before

    def _on_rollout_start(self):
        if self._batch:
            self._run.step(q_step=(self._values() - self._before).norm() / self._errors.norm())
            self._batch = None

    def _on_training_end(self):
        self._run.close()

    @torch.no_grad()
    def _values(self):
        model, batch = self.model, self._batch
        if isinstance(model, DQN):
            return model.q_net(batch.observations).gather(1, batch.actions.long())
        return torch.cat(model.critic(batch.observations, batch.actions), dim=1)

    @torch.no_grad()
    def _targets(self):
        model, batch = self.model, self._batch
        if isinstance(model, DQN):
            later = model.q_net_target(batch.next_observations).amax(1, keepdim=True)
        else:
            actions, log_probs = model.actor.action_log_prob(batch.next_observations)
            later = torch.minimum(*model.critic_target(batch.next_observations, actions))
            later -= model.log_ent_coef.exp() * log_probs[:, None]
        return batch.rewards + model.gamma * (1 - batch.dones) * later
