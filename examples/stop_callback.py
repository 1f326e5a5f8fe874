"""A callback that ends the run once the model has been good enough for two epochs in a row.

python examples/stop_callback.py train.epochs=20
"""

import sys

import trainer


class StopWhenGoodEnough(trainer.Callback):
    def __init__(self, accuracy, epochs=2):
        self.accuracy, self.epochs = accuracy, epochs
        self.streak = 0

    def on_epoch_end(self, run, metrics):
        self.streak = self.streak + 1 if metrics["val/accuracy"] >= self.accuracy else 0
        run.log("val/streak", self.streak)  # to TensorBoard and metrics.csv
        if self.streak >= self.epochs:
            run.stop(f"accuracy was at least {self.accuracy:.0%} for {self.epochs} epochs")

    # With these two, a resumed run remembers the streak.
    def state_dict(self):
        return {"streak": self.streak}

    def load_state_dict(self, state):
        self.streak = state["streak"]


def main(overrides, accuracy=0.6):
    return trainer.fit(trainer.compose(overrides), callbacks=[StopWhenGoodEnough(accuracy)])


if __name__ == "__main__":
    main(sys.argv[1:])
