import pytest

from tests.support import library

torch, lightning = library("torch"), library("lightning")
PilotLR = library("lrpilot.integrations.torch").PilotLR
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BATCHES = 4


class Regression(lightning.LightningModule):
    def __init__(self, interval="step", address=None):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
        self.interval, self.address = interval, address
        self.rates, self.losses = [], []

    def training_step(self, batch, _):
        loss = self.layer(batch).square().mean()
        self.lr_schedulers().report(loss=loss)
        self.rates.append(self.optimizers().param_groups[0]["lr"])
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        self.pilot = PilotLR(optimizer, controller="linear", horizon=20, address=self.address)
        return [optimizer], [{"scheduler": self.pilot, "interval": self.interval}]


def fit(module, folder, epochs, checkpoint=None, **options):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        default_root_dir=folder,
        logger=lightning.pytorch.loggers.CSVLogger(folder),
        callbacks=[lightning.pytorch.callbacks.LearningRateMonitor()],
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    batches = torch.utils.data.DataLoader(torch.ones(BATCHES, 2))
    trainer.fit(module, batches, ckpt_path=checkpoint, weights_only=True)
    return trainer


@pytest.mark.parametrize(
    ("interval", "options", "batches_a_decision"),
    [
        ("step", {}, 1),
        ("step", {"precision": "bf16-mixed"}, 1),
        ("step", {"accumulate_grad_batches": 2}, 2),
        ("epoch", {}, BATCHES),
    ],
)
def test_lightning_trains_at_the_services_rates(
    interval, options, batches_a_decision, tmp_path, address, observations
):
    module = Regression(interval, address)
    fit(module, tmp_path, 2, **options)
    module.pilot.close()
    decisions = [batch // batches_a_decision for batch in range(2 * BATCHES)]
    assert module.rates == pytest.approx([0.1 * (1 - step / 20) for step in decisions])
    reported = [seen.loss for seen in observations(module.pilot.run.id)]
    means = torch.tensor(module.losses).reshape(-1, batches_a_decision).mean(1)
    assert reported == pytest.approx(means.tolist())


def test_a_lightning_checkpoint_resumes_the_rates(tmp_path):
    checkpoint = fit(Regression(), tmp_path, 1).checkpoint_callback.best_model_path
    resumed = Regression()
    fit(resumed, tmp_path, 2, checkpoint)
    assert resumed.rates == pytest.approx([0.1 * (1 - step / 20) for step in range(4, 8)])
