import csv
import pickle

import pytest

import lrpilot
from tests.support import library

torch, lightning = library("torch"), library("lightning")
stock = lightning.pytorch.callbacks
PilotCallback = library("lrpilot.integrations.lightning").PilotCallback
PilotLR = library("lrpilot.integrations.torch").PilotLR
pytestmark = pytest.mark.filterwarnings("ignore")
RATE, BATCHES = 1e-3, 10
INPUTS = torch.randn(BATCHES * 8, 2, generator=torch.Generator().manual_seed(0))


class Regression(lightning.LightningModule):
    def __init__(self, schedule=None):
        super().__init__()
        torch.manual_seed(0)
        self.net = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Linear(8, 1))
        self.lr, self.schedule, self.rates, self.losses = RATE, schedule, [], []

    def loss(self, x):
        return (self.net(x) - 3 * x[:, :1]).square().mean()

    def training_step(self, batch, _):
        self.losses.append((loss := self.loss(batch)).item())
        return loss

    def validation_step(self, batch, _):
        self.log("val_loss", self.loss(batch))

    def on_before_optimizer_step(self, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.lr)
        if self.schedule is None:
            return optimizer
        return [optimizer], [{"scheduler": self.schedule(self, optimizer), "interval": "step"}]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(INPUTS)


def loader(data=INPUTS):
    return torch.utils.data.DataLoader(data, 8)


def decay(steps, rate=RATE):
    return pytest.approx([rate * (1 - step / steps) for step in range(steps)])


def warnings_of(caplog):
    return [record.message for record in caplog.records if record.name == "lrpilot"]


@pytest.fixture
def trainer(tmp_path):
    def make(*callbacks, **options):
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
        options = {"max_epochs": 3, "default_root_dir": tmp_path, **quiet, **options}
        return lightning.Trainer(accelerator="cpu", callbacks=list(callbacks), **options)

    return make


def test_a_supervised_run_is_raised_logged_and_silent(trainer, tmp_path, address, admin, caplog):
    module, pilot = Regression(), PilotCallback(learner="supervised", address=address)
    logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
    monitor = stock.LearningRateMonitor()
    fitted = trainer(pilot, monitor, logger=logger, log_every_n_steps=1, max_epochs=8)
    fitted.fit(module, loader(), loader())
    (history,) = admin.history([pilot.run.id])
    assert module.rates == [RATE, *(step.decision.rate for step in history.steps[:-1])]
    assert max(module.rates) > 2 * RATE
    with open(logger.experiment.metrics_file_path) as file:
        rows = list(csv.DictReader(file))
    for name in ("lrpilot/rate", "lr-Adam"):
        by_step = {row["step"]: float(row[name]) for row in rows if row[name]}
        assert list(by_step.values()) == pytest.approx(module.rates)
    seen = [step.observation for step in history.steps]
    validated = [float(row["val_loss"]) for row in rows if row["val_loss"]]
    assert [o.eval_loss for o in seen if o.HasField("eval_loss")] == pytest.approx(validated)
    assert not warnings_of(caplog)


@pytest.mark.parametrize(
    ("others", "options", "updates"),
    [
        ([], {"precision": "bf16-mixed"}, 30),
        ([], {"accumulate_grad_batches": 4}, 9),
        ([], {"max_steps": 13}, 13),
        ([stock.GradientAccumulationScheduler({0: 1, 1: 5})], {}, 14),
    ],
)
def test_the_horizon_is_the_number_of_updates(others, options, updates, trainer, caplog):
    module = Regression()
    trainer(PilotCallback(controller="linear"), *others, **options).fit(module, loader())
    assert module.rates == decay(updates)
    assert not warnings_of(caplog)


def test_the_loss_is_that_of_the_whole_update(trainer, address, observations):
    module, pilot = Regression(), PilotCallback(controller="constant", address=address)
    trainer(pilot, accumulate_grad_batches=5).fit(module, loader())
    means = torch.tensor(module.losses).reshape(-1, 5).mean(1).tolist()
    assert [seen.loss for seen in observations(pilot.run.id)] == pytest.approx(means)


def test_a_checkpoint_resumes_to_the_same_rates(trainer, tmp_path):
    whole, saver = Regression(), stock.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    trainer(PilotCallback(learner="supervised"), saver, max_epochs=6).fit(whole, loader(), loader())
    resumed, checkpoint = Regression(), tmp_path / "epoch=2.ckpt"
    again = trainer(PilotCallback(learner="supervised"), max_epochs=6)
    again.fit(resumed, loader(), loader(), ckpt_path=checkpoint, weights_only=True)
    assert resumed.rates == whole.rates[3 * BATCHES :]


def test_a_finished_run_goes_on_for_more_epochs(trainer):
    (first := trainer(PilotCallback(controller="linear"), max_epochs=1)).fit(Regression(), loader())
    module, checkpoint = Regression(), first.checkpoint_callback.best_model_path
    trainer(PilotCallback(controller="linear")).fit(module, loader(), ckpt_path=checkpoint)
    assert module.rates == pytest.approx([RATE * (1 - step / 30) for step in range(10, 30)])


def piloted(module, optimizer):
    horizon = module.trainer.estimated_stepping_batches
    return PilotLR(optimizer, learner="supervised", horizon=horizon)


@pytest.mark.parametrize("schedule", [None, piloted], ids=["callback", "PilotLR"])
def test_weight_averaging_takes_over_the_rate(schedule, trainer, caplog):
    module, pilots = Regression(schedule), [] if schedule else [PilotCallback(learner="supervised")]
    averaging = stock.StochasticWeightAveraging(0.05, swa_epoch_start=3, annealing_epochs=1)
    trainer(*pilots, averaging, max_epochs=5).fit(module, loader())
    assert module.rates[-BATCHES:] == pytest.approx([0.05] * BATCHES)
    assert not warnings_of(caplog)


@pytest.mark.parametrize("schedule", [None, piloted], ids=["callback", "PilotLR"])
def test_data_with_no_length_trains_with_no_horizon(schedule, trainer, caplog):
    module, pilots = Regression(schedule), [] if schedule else [PilotCallback(learner="supervised")]
    trainer(*pilots).fit(module, loader(Stream()))
    assert len(module.rates) == 3 * BATCHES
    assert module.rates[-1] > RATE
    assert not warnings_of(caplog)


def test_the_run_starts_from_the_rate_that_the_tuner_finds(trainer):
    module, tuned = Regression(), trainer(PilotCallback(controller="linear"))
    lightning.pytorch.tuner.Tuner(tuned).lr_find(module, loader(), num_training=20)
    module.rates.clear()
    tuned.fit(module, loader())
    assert module.lr != RATE
    assert module.rates == decay(30, module.lr)


class Adversaries(Regression):
    """The second optimizer makes an update for every third of the first's."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization, self.rates = False, ([], [])

    def on_before_optimizer_step(self, optimizer):
        self.rates[self.trainer.optimizers.index(optimizer)].append(optimizer.param_groups[0]["lr"])

    def training_step(self, batch, _):
        for optimizer in self.optimizers()[: 1 if len(self.rates[0]) % 3 else 2]:
            optimizer.zero_grad()
            self.manual_backward(self.loss(batch))
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.Adam(self.net[i].parameters(), RATE / (i + 1)) for i in (0, 1)]


@pytest.mark.parametrize("limit", [{"max_epochs": 6}, {"max_epochs": -1, "max_steps": 80}], ids=str)
def test_each_optimizer_has_a_run_that_ends_with_training(limit, trainer, caplog):
    module, pilot = Adversaries(), PilotCallback(controller="linear")
    trainer(pilot, **limit).fit(module, loader())
    assert [run.decision.step for run in pilot.runs] == [60, 20]
    for rates, start in zip(module.rates, (RATE, RATE / 2), strict=True):
        assert rates[0] == start
        assert 0.01 * start < rates[-1] < 0.15 * start
    assert not warnings_of(caplog)


@pytest.mark.parametrize(
    ("arguments", "schedule", "cause"),
    [
        ({}, None, "learner="),
        ({"learner": "on-policy"}, None, "reports kl"),
        ({"learner": "supervised", "monitor": "val_los"}, None, "val_loss"),
        (
            {"learner": "supervised"},
            lambda _, optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1),
            "LambdaLR also sets the rate",
        ),
    ],
)
def test_miswiring_gets_one_warning(arguments, schedule, cause, trainer, caplog):
    trainer(PilotCallback(**arguments)).fit(Regression(schedule), loader(), loader())
    (warning,) = warnings_of(caplog)
    assert cause in warning


@pytest.mark.parametrize(
    ("arguments", "kl", "factor"),
    [
        ({"controller": "kl"}, torch.ones(()), 1.5),
        ({}, torch.ones(()), 1),
        ({"learner": "on-policy"}, torch.ones(8), 1),
    ],
    ids=["steered", "undeclared", "not one number"],
)
def test_a_kl_that_training_step_returns_steers_only_a_run_that_wants_it(
    arguments, kl, factor, trainer
):
    class Policy(Regression):
        def training_step(self, batch, _):
            return {"loss": self.loss(batch), "kl": kl}

    trainer(PilotCallback(horizon=100, **arguments), max_steps=3).fit(module := Policy(), loader())
    assert module.rates == pytest.approx([RATE, RATE / factor, RATE / factor**2])


def test_a_used_callback_pickles_without_its_token(trainer, address):
    pilot = PilotCallback(address=lrpilot.Endpoint(address, token="the-secret-token"))
    trainer(pilot, max_steps=2).fit(Regression(), loader())
    assert b"the-secret-token" not in pickle.dumps(pilot)


def test_advice_is_logged_and_leaves_the_modules_schedule_as_it_is(trainer, tmp_path, caplog):
    def trained(*callbacks):
        module = Regression(lambda _, o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 40))
        logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
        trainer(*callbacks, logger=logger, log_every_n_steps=1).fit(module, loader())
        return module, logger

    module, logger = trained(PilotCallback(learner="supervised", advise=True))
    alone, _ = trained()
    assert (module.rates, module.losses) == (alone.rates, alone.losses)
    with open(logger.experiment.metrics_file_path) as file:
        rows = list(csv.DictReader(file))
    assert [float(row["lrpilot/rate"]) for row in rows] == pytest.approx(alone.rates)
    assert float(rows[-1]["lrpilot/advice"]) > RATE
    assert ["the gradient suggests about" in line for line in warnings_of(caplog)] == [True]
