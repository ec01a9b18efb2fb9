"""The peers' side of each benchmark. It runs in the peers' environment, and prints its result as JSON."""

import json
import sys
import time
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from statistics import median
lazy import pkgutil

# Lazy, because a timed process must import only what it uses, and the project's environment has no MLflow or Sacred.
lazy import mlflow
lazy import numpy as np
lazy import pandas as pd
lazy from evidently import BinaryClassification, DataDefinition, Dataset, Report
lazy from evidently.presets import ClassificationPreset, DataDriftPreset
lazy from mlflow.entities import Metric, Param
lazy from sacred import SETTINGS, Experiment
lazy from sacred.observers import SqlObserver
lazy from sklearn.linear_model import LogisticRegression, Perceptron

PARAMS = {f"param{index}": index / 7 for index in range(10)}
METRICS = {f"metric{index}": index / 9 for index in range(5)}
EPOCHS = 100


def measure_median_seconds(function, repeats):
    """Return the median seconds of `repeats` calls of `function(repeat)`, after one warm-up call."""
    timings = []
    for repeat in range(repeats + 1):
        start = time.perf_counter()
        function(repeat)
        timings.append(time.perf_counter() - start)
    return median(timings[1:])


def create_mlflow_client(directory):
    mlflow.set_tracking_uri(f"sqlite:///{directory}/mlflow.db")
    return mlflow.MlflowClient()


def get_versions(*names):
    return {name: version(name) for name in names or ("mlflow", "sacred", "scikit-learn", "pandas")}


def create_experiment(directory):
    return create_mlflow_client(directory).create_experiment("bench", artifact_location=f"{directory}/artifacts")


def fit_perceptron(frame, y, epochs):
    return Perceptron(eta0=0.1, max_iter=int(epochs), tol=None, shuffle=False).fit(frame, y)


def train_unrecorded(table, label, epochs):
    """Do the work of `train_perceptron` without MLflow, and return the accuracy."""
    frame = pd.read_csv(table)
    y = frame.pop(label)
    return fit_perceptron(frame, y, epochs).score(frame, y)


def train_perceptron(directory, table, label, epochs):
    create_mlflow_client(directory)
    frame = pd.read_csv(table)
    y = frame.pop(label)
    with mlflow.start_run(experiment_id="1"):
        model = fit_perceptron(frame, y, epochs)
        mlflow.log_params({"eta0": 0.1, "epochs": model.n_iter_, "weights": model.coef_.tolist()})
        mlflow.log_metric("accuracy", model.score(frame, y))
        mlflow.log_artifact(table)


def measure_log_batch(directory, repeats, epochs=EPOCHS):
    client = create_mlflow_client(directory)

    def log_run(repeat):
        run, timestamp_ms = client.create_run("1").info.run_id, int(time.time() * 1000)
        losses = [Metric("loss", 1 / (epoch + repeat + 1), timestamp_ms, epoch) for epoch in range(int(epochs))]
        final_metrics = [Metric(name, value, timestamp_ms, 0) for name, value in METRICS.items()]
        client.log_batch(run, losses + final_metrics, [Param(name, str(value)) for name, value in PARAMS.items()])
        client.set_terminated(run)

    return measure_median_seconds(log_run, int(repeats))


def measure_sacred(directory, repeats):
    """Return the seconds per Sacred run. Its SQL observer stores no series, so the losses go into the run's info."""
    pkgutil.find_loader = find_spec  # Sacred 0.8.7 calls it on import, and Python 3.14 removed it.
    SETTINGS.CAPTURE_MODE = "no"
    SETTINGS.HOST_INFO.INCLUDE_GPU_INFO = SETTINGS.HOST_INFO.INCLUDE_CPU_INFO = False
    experiment = Experiment("bench", save_git_info=False)
    experiment.observers.append(SqlObserver(f"sqlite:///{directory}/sacred.db"))
    experiment.add_config(PARAMS)

    @experiment.main
    def main(_run):
        _run.info.update(METRICS, loss=[1 / (epoch + 1) for epoch in range(EPOCHS)])

    return measure_median_seconds(lambda _: experiment.run(options={"--loglevel": "ERROR"}), int(repeats))


def make_small_dataset(seed):
    X = np.random.default_rng(seed).normal(size=(1000, 20))
    return X, (X[:, 0] + X[:, 1] ** 2 > 1).astype(int)


def measure_untracked_fit(repeats):
    return measure_median_seconds(lambda repeat: LogisticRegression().fit(*make_small_dataset(repeat)), int(repeats))


def measure_autolog(directory, repeats):
    """Return the seconds that autolog adds to a fit, without models, datasets, signatures or post-training metrics."""
    untracked_seconds = measure_untracked_fit(repeats)
    create_mlflow_client(directory)
    mlflow.set_experiment("bench")
    disabled_options = ("log_models", "log_datasets", "log_model_signatures", "log_post_training_metrics")
    mlflow.sklearn.autolog(silent=True, **dict.fromkeys(disabled_options, False))
    return measure_untracked_fit(repeats) - untracked_seconds


def measure_untracked_booster(name, repeats):
    module, class_name, params = {
        "xgboost": ("xgboost", "XGBClassifier", {}),
        "lightgbm": ("lightgbm", "LGBMClassifier", {"verbose": -1}),
        "histogram": ("sklearn.ensemble", "HistGradientBoostingClassifier", {}),
    }[name]
    estimator_class = getattr(import_module(module), class_name)
    return measure_median_seconds(
        lambda repeat: estimator_class(**params).fit(*make_small_dataset(repeat)), int(repeats)
    )


def measure_booster_autolog(name, directory, repeats, mode):
    """Return the seconds that autolog adds to a fit of a booster. The `mode` "lean" stores no model."""
    untracked_seconds = measure_untracked_booster(name, repeats)
    create_mlflow_client(directory)
    mlflow.set_experiment("bench")
    options = dict.fromkeys(("log_models", "log_datasets", "log_model_signatures") if mode == "lean" else (), False)
    getattr(mlflow, "sklearn" if name == "histogram" else name).autolog(silent=True, **options)
    return measure_untracked_booster(name, repeats) - untracked_seconds


def measure_evidently(training_path, decisions_path, repeats):
    """Return the seconds of a PSI drift report and a classification report, on rows that are already in memory."""
    training, decisions = (pd.read_parquet(path).drop(columns="id") for path in (training_path, decisions_path))
    numeric_columns = [name for name in training if name not in ("region", "y")]
    definition = DataDefinition(
        numerical_columns=numeric_columns,
        categorical_columns=["region"],
        classification=[BinaryClassification(target="y", prediction_probas="score")],
    )

    def run_reports(_):
        reference, current = (Dataset.from_pandas(frame, data_definition=definition) for frame in (training, decisions))
        Report([DataDriftPreset(columns=[*numeric_columns, "region"], method="psi")]).run(current, reference).json()
        Report([ClassificationPreset()]).run(current).json()

    return measure_median_seconds(run_reports, int(repeats))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
