import copy

import pytest

from tests.support import library

language = library("tests.client.integrations.language")
torch, transformers, trl = library("torch"), library("transformers"), library("trl")
peft, datasets = library("peft"), library("datasets")
PilotCallback = library("lrpilot.integrations.transformers").PilotCallback
pytestmark = pytest.mark.filterwarnings("ignore")
RATE, STEPS = 1e-4, 120


class Watcher(transformers.TrainerCallback):
    """The rates that the optimizer really uses, and the logs as a logger would get them."""

    def __init__(self):
        self.rates, self.logs = [], []

    def on_train_begin(self, *_, optimizer, **__):
        optimizer.optimizer.register_step_pre_hook(
            lambda inner, *_: self.rates.append(inner.param_groups[0]["lr"])
        )

    def on_log(self, *_, logs, **__):
        self.logs.append(dict(logs))


def train(trainer, checkpoint=None):
    trainer.callback_handler.callbacks.insert(1, watcher := Watcher())  # Where loggers are.
    trainer.train(checkpoint)
    return watcher


def logged(logs, name):
    return [entry[name] for entry in logs if name in entry]


def warnings_of(caplog):
    return [record.message for record in caplog.records if record.name == "lrpilot"]


@pytest.fixture
def plain(tmp_path):
    def make(*callbacks, model=None, optimizers=(None, None), **options):
        options = {"learning_rate": RATE, "max_steps": STEPS, **options}
        return transformers.Trainer(
            model or language.model(),
            language.arguments(transformers.TrainingArguments, tmp_path, **options),
            train_dataset=language.counting(),
            eval_dataset=language.counting(8),
            callbacks=list(callbacks),
            optimizers=optimizers,
        )

    return make


def test_the_trainer_is_raised_and_logs_the_rate_that_it_uses(plain, address, admin, caplog):
    pilot = PilotCallback(address=address)
    watcher = train(trainer := plain(pilot, eval_strategy="steps", eval_steps=20))
    (history,) = admin.history([pilot.run.id])
    assert watcher.rates == [RATE, *(step.decision.rate for step in history.steps[:-1])]
    assert max(watcher.rates) > 1.2 * RATE
    for logs in (watcher.logs, trainer.state.log_history):
        assert logged(logs, "learning_rate") == logged(logs, "lrpilot/rate") == watcher.rates
    seen = [step.observation for step in history.steps]
    reported = [o.eval_loss for o in seen if o.HasField("eval_loss")]
    assert reported == logged(watcher.logs, "eval_loss")
    assert not warnings_of(caplog)


@pytest.mark.parametrize("options", [{"gradient_accumulation_steps": 3}, {"bf16": True}], ids=str)
def test_linear_decay_is_the_trainers_own(options, plain):
    ours = train(plain(PilotCallback(controller="linear"), max_steps=6, **options))
    assert ours.rates == pytest.approx(train(plain(max_steps=6, **options)).rates)


@pytest.mark.parametrize("controller", ["auto", "constant"])
@pytest.mark.parametrize("own_scheduler", [False, True])
def test_the_warm_up_is_kept(controller, own_scheduler, plain):
    model, options = language.model(), {"warmup_steps": 5}
    if own_scheduler:
        optimizer = torch.optim.AdamW(model.parameters(), RATE)
        scheduler = transformers.get_cosine_schedule_with_warmup(optimizer, 5, 8)
        options = {"optimizers": (optimizer, scheduler)}
    pilot = PilotCallback(controller=controller, horizon=10_000)
    rates = train(plain(pilot, model=model, max_steps=8, **options)).rates
    assert rates[:5] == pytest.approx([RATE * step / 5 for step in range(1, 6)], rel=1e-3)


@pytest.mark.parametrize("restore", [False, True])
def test_a_checkpoint_resumes_to_the_same_rates(restore, plain, tmp_path):
    options = {"eval_strategy": "steps", "eval_steps": 20, "warmup_steps": 2}
    whole = train(plain(PilotCallback(), save_strategy="steps", save_steps=40, **options))
    again = plain(PilotCallback(), restore_callback_states_from_checkpoint=restore, **options)
    assert train(again, tmp_path / "checkpoint-40").rates == whole.rates[40:]


@pytest.mark.parametrize(("saved_with_it", "left"), [(True, 8), (False, 4)])
def test_a_finished_training_goes_on_for_longer(saved_with_it, left, plain, tmp_path):
    pilots = [PilotCallback(controller="linear")] * saved_with_it
    train(plain(*pilots, max_steps=4, save_strategy="steps"))
    again = plain(PilotCallback(controller="linear"), max_steps=8)
    rates = train(again, tmp_path / "checkpoint-4").rates
    assert rates == pytest.approx([RATE * step / left for step in (4, 3, 2, 1)])


def test_a_second_train_starts_a_new_run(plain):
    trainer = plain(PilotCallback(controller="linear"), max_steps=3)
    first = list(train(trainer).rates)
    assert train(trainer).rates == first


def test_sft_with_lora_is_supervised(tmp_path, caplog):
    trainer = trl.SFTTrainer(
        language.model(),
        language.arguments(trl.SFTConfig, tmp_path, learning_rate=RATE, max_steps=STEPS),
        train_dataset=language.counting(),
        processing_class=language.tokenizer(),
        peft_config=peft.LoraConfig(r=2),
        callbacks=[PilotCallback()],
    )
    assert max(train(trainer).rates) > 1.2 * RATE
    assert not warnings_of(caplog)


@pytest.mark.parametrize("learner", [None, "supervised"])
def test_dpo_is_raised_only_if_it_is_declared_supervised(learner, tmp_path, caplog):
    pairs = {"prompt": ["b c"] * 16, "chosen": [" a a"] * 16, "rejected": [" d e"] * 16}
    trainer = trl.DPOTrainer(
        language.model(),
        language.model(),
        language.arguments(trl.DPOConfig, tmp_path, learning_rate=RATE, max_steps=60),
        train_dataset=datasets.Dataset.from_dict(pairs),
        processing_class=language.tokenizer(),
        callbacks=[PilotCallback(learner=learner, **{"horizon": 1000} if learner else {})],
    )
    rates = train(trainer).rates
    if learner:
        assert max(rates) > RATE
    else:
        assert rates == pytest.approx([RATE * (1 - step / 60) for step in range(60)])
    assert len(warnings_of(caplog)) == (learner is None)


def test_grpo_at_a_gentle_rate_trains_as_it_would_alone(tmp_path, address, observations, caplog):
    def trained(*callbacks):
        policy = language.model(attention_dropout=0.1)
        options = {"learning_rate": RATE, "max_steps": 8, "warmup_steps": 2}
        watcher = train(language.grpo(tmp_path, list(callbacks), policy, **options))
        return watcher.rates, logged(watcher.logs, "reward"), policy.lm_head.weight.tolist()

    rates, rewards, _ = ours = trained(pilot := PilotCallback(address=address))
    assert ours == trained()
    seen = observations(pilot.run.id)
    assert [o.applied_rate for o in seen] == rates
    assert [o.episode_return for o in seen[1:]] == [*rewards[:-2], rewards[-1]]
    assert not warnings_of(caplog)


def test_the_kl_is_that_of_one_update_on_the_completions(tmp_path, address, observations):
    policy, pilot = language.model(), PilotCallback(controller="constant", address=address)
    before, batches = copy.deepcopy(policy), []
    policy.register_forward_pre_hook(lambda _, __, inputs: batches.append(inputs), with_kwargs=True)
    options = {"learning_rate": 0.01, "max_steps": 1, "per_device_train_batch_size": 4}
    train(language.grpo(tmp_path, [pilot], policy, **options))
    batch = next(batch for batch in batches if "labels" in batch)
    tokens = batch["input_ids"]

    def log_probs(model):
        logits = model(input_ids=tokens, attention_mask=batch["attention_mask"]).logits[:, :-1]
        return logits.log_softmax(-1).gather(2, tokens[:, 1:, None])[..., 0]

    change = (log_probs(policy) - log_probs(before))[batch["labels"][:, 1:] != -100]
    expected = (change.exp() - 1 - change).mean().item()
    assert observations(pilot.run.id)[0].kl == pytest.approx(expected, rel=0.01)
    assert expected > 1e-4


def test_grpo_starts_on_its_own_schedule_however_high(tmp_path):
    trainer = language.grpo(tmp_path, [PilotCallback()], learning_rate=0.01, max_steps=2)
    assert train(trainer).rates == pytest.approx([0.01, 0.005])


def test_grpo_whose_rewards_are_all_equal_is_no_fault(tmp_path, caplog):
    trainer = language.grpo(tmp_path, [PilotCallback()], learning_rate=RATE, max_steps=6)
    trainer.reward_funcs[0] = lambda completions, **_: [0.0] * len(completions)
    assert train(trainer).rates == pytest.approx([RATE * (1 - step / 6) for step in range(6)])
    assert not warnings_of(caplog)


class Jolt(transformers.TrainerCallback):
    """Makes the fourth update far too large."""

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        if state.global_step == 3:
            model.lm_head.weight.data.mul_(30)


def test_grpo_is_cut_after_a_kl_spike_and_never_passes_its_schedule(tmp_path):
    options = {"learning_rate": RATE, "max_steps": 8, "lr_scheduler_type": "constant"}
    rates = train(language.grpo(tmp_path, [PilotCallback(), Jolt()], **options)).rates
    assert rates[:4] == [RATE] * 4
    assert rates[4] < RATE / 2
    assert max(rates) == RATE


def test_a_kl_target_lets_grpo_rise_from_a_low_start(tmp_path):
    pilot = PilotCallback(options={"kl_target": 0.01})
    watcher = train(language.grpo(tmp_path, [pilot], learning_rate=1e-6, max_steps=20))
    assert max(watcher.rates) > 100e-6


def test_another_controller_is_capped_by_grpos_schedule(tmp_path):
    trainer = language.grpo(
        tmp_path, [PilotCallback(controller="kl")], learning_rate=RATE, max_steps=4
    )
    assert train(trainer).rates == pytest.approx([RATE * left / 4 for left in (4, 3, 2, 1)])


def test_a_pin_sets_grpos_rate(tmp_path, address, admin):
    class Operator(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            admin.pin(pilot.run.id, RATE / 10)

    pilot = PilotCallback(address=address, on_outage="wait")
    trainer = language.grpo(tmp_path, [pilot, Operator()], learning_rate=RATE, max_steps=3)
    assert train(trainer).rates == [RATE, RATE / 10, RATE / 10]


def test_a_scheduler_that_builds_on_its_last_rate_still_caps_the_run(plain):
    model = language.model()
    optimizer = torch.optim.AdamW(model.parameters(), RATE)
    optimizers = optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    pilot = PilotCallback(learner="unknown", max_rate=RATE / 2)
    rates = train(plain(pilot, model=model, optimizers=optimizers, max_steps=3)).rates
    assert rates == pytest.approx([RATE / 2, RATE / 4, RATE / 8])


def test_advice_is_logged_and_leaves_the_schedule_as_it_is_also_on_resuming(
    plain, tmp_path, caplog
):
    options = {"max_steps": 30, "warmup_steps": 3, "lr_scheduler_type": "cosine"}
    alone = train(plain(**options))
    ours = train(plain(PilotCallback(advise=True), save_strategy="steps", save_steps=9, **options))
    assert ["the gradient suggests" in line for line in warnings_of(caplog)] == [True]
    assert (ours.rates, logged(ours.logs, "loss")) == (alone.rates, logged(alone.logs, "loss"))
    resumed = train(plain(PilotCallback(advise=True), **options), tmp_path / "checkpoint-9")
    assert resumed.rates == alone.rates[9:]
    assert logged(resumed.logs, "lrpilot/advice") == logged(ours.logs, "lrpilot/advice")[-21:]


@pytest.mark.parametrize("options", [{}, {"kl_target": 0.01}], ids=str)
def test_grpo_is_advised_above_its_schedule_only_with_a_kl_target(options, tmp_path):
    def trained(*callbacks):
        policy = language.model(attention_dropout=0.1)
        trainer = language.grpo(tmp_path, list(callbacks), policy, learning_rate=RATE, max_steps=4)
        return train(trainer).rates, policy.lm_head.weight.tolist()

    assert trained(pilot := PilotCallback(advise=True, options=options)) == trained()
    assert pilot.run.advice > RATE if options else pilot.run.advice == RATE
