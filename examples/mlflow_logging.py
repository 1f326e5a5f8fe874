"""Send the settings, the curves and the summary to MLflow, with a curve of your own. It needs the mlflow extra.

python examples/mlflow_logging.py train.epochs=2 logger.tracking_uri=sqlite:///mlflow.db
"""

import sys

import trainer


class GeneralizationGap(trainer.Callback):
    def on_epoch_end(self, run, metrics):
        run.log("val/gap", metrics["val/loss"] - metrics["train/loss"])


def main(overrides):
    config = trainer.compose(["logger=mlflow", "logger.experiment=shapes", *overrides])
    return trainer.fit(config, callbacks=[GeneralizationGap()])


if __name__ == "__main__":
    main(sys.argv[1:])
