"""The supported estimator classes and their traits. A new family is one entry in FAMILIES. Imports no scikit-learn."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

StartRule: TypeAlias = Literal["none", "unknown", "zeros", "label_mean", "network", "centroids", "means"]
StopRule: TypeAlias = Literal[
    "none", "solver", "targets", "least_squares", "initializations", "plateau", "status", "flag"
]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How to read the training metadata of an estimator class.

    Attributes:
        start: The rule in `initial_state` that determines the initial weights.
        stop: The rule in `stop_reasons` that infers the stop reason.
        rate: The name of the learning rate parameter, if there is one.
        holds_rows: Whether the fitted model may contain training rows.
    """

    start: StartRule = "none"
    stop: StopRule = "none"
    rate: str | None = None
    holds_rows: bool = False


@dataclass(frozen=True)
class Family:
    """An algorithm that `train` accepts by name.

    Attributes:
        estimator_class: The import path of the class.
        standardize: Whether numeric columns are standardized by default.
        fit_validated_params: Parameters that scikit-learn validates only in `fit`, and whose validity does not depend
            on the data. A trial fit checks them before a run starts.
        default_params: Parameters whose default differs from scikit-learn's.
    """

    estimator_class: str
    task: Literal["classification", "regression", "clustering", "projection"]
    standardize: bool
    traits: Traits
    fit_validated_params: tuple[str, ...] = ()
    default_params: Mapping[str, object] = frozendict()


_DEFAULT_TRAITS = Traits()
_ROW_RETAINING_TRAITS = Traits(holds_rows=True)
_MLP_TRAITS = Traits(start="network", stop="solver", rate="learning_rate_init")
_LEAST_SQUARES_TRAITS = Traits(stop="least_squares")
_GLM_TRAITS = Traits(start="label_mean", stop="solver")
# scikit-learn's default penalty, alpha=1, flattens every factor of a claim frequency, and its default tolerance stops
# short of the maximum likelihood. L-BFGS accepts the collinear one-hot features that make a Newton step singular.
_GLM_PARAMS: Mapping[str, object] = {"alpha": 0.0, "tol": 1e-8, "max_iter": 10_000}
_SVM_TRAITS = Traits(stop="status", holds_rows=True)
_SGD_TRAITS = Traits(start="zeros", stop="plateau", rate="eta0")

FAMILIES: Mapping[str, Family] = frozendict(
    {
        "logistic-regression": Family(
            "sklearn.linear_model.LogisticRegression",
            "classification",
            True,
            Traits(start="zeros", stop="solver"),
            ("solver", "penalty", "l1_ratio", "dual", "C", "alpha"),
        ),
        "decision-tree": Family("sklearn.tree.DecisionTreeClassifier", "classification", False, _DEFAULT_TRAITS),
        "adaboost": Family(
            "sklearn.ensemble.AdaBoostClassifier",
            "classification",
            False,
            Traits(stop="solver", rate="learning_rate"),
        ),
        "svm": Family("sklearn.svm.SVC", "classification", True, _SVM_TRAITS),
        "random-forest": Family(
            "sklearn.ensemble.RandomForestClassifier",
            "classification",
            False,
            _DEFAULT_TRAITS,
            ("bootstrap", "oob_score"),
        ),
        "neural-network": Family(
            "sklearn.neural_network.MLPClassifier", "classification", True, _MLP_TRAITS, ("hidden_layer_sizes",)
        ),
        # `tol` discards singular values below that share of the largest. At its default of 1e-6, an amount in the
        # hundred thousands erases the effect of every one-hot column.
        "linear-regression": Family(
            "sklearn.linear_model.LinearRegression",
            "regression",
            False,
            _LEAST_SQUARES_TRAITS,
            default_params={"tol": 1e-12},
        ),
        "poisson": Family("sklearn.linear_model.PoissonRegressor", "regression", True, _GLM_TRAITS, (), _GLM_PARAMS),
        "gamma": Family("sklearn.linear_model.GammaRegressor", "regression", True, _GLM_TRAITS, (), _GLM_PARAMS),
        # At scikit-learn's default power of 0, it would be a linear regression.
        "tweedie": Family(
            "sklearn.linear_model.TweedieRegressor",
            "regression",
            True,
            _GLM_TRAITS,
            default_params={**_GLM_PARAMS, "power": 1.5},
        ),
        # The centroid of a single-row cluster is that row.
        "k-means": Family(
            "sklearn.cluster.KMeans",
            "clustering",
            True,
            Traits(start="centroids", stop="initializations", holds_rows=True),
        ),
        "dbscan": Family("sklearn.cluster.DBSCAN", "clustering", True, _ROW_RETAINING_TRAITS),
        "gaussian-mixture": Family(
            "sklearn.mixture.GaussianMixture", "clustering", True, Traits(start="means", stop="flag", holds_rows=True)
        ),
        "pca": Family("sklearn.decomposition.PCA", "projection", True, _DEFAULT_TRAITS),
    }
)

# Classes that `train` has no algorithm name for, but whose traits are known when they are passed to Ledger.fit.
_OTHER_CLASSES: Mapping[Traits, str] = frozendict(
    {
        _SGD_TRAITS: "linear_model.Perceptron linear_model.SGDClassifier linear_model.SGDRegressor",
        _LEAST_SQUARES_TRAITS: "linear_model.Ridge linear_model.RidgeClassifier linear_model.RidgeCV",
        _MLP_TRAITS: "neural_network.MLPRegressor",
        _SVM_TRAITS: "svm.SVR svm.NuSVC svm.NuSVR",
        _DEFAULT_TRAITS: """tree.ExtraTreeClassifier ensemble.ExtraTreesClassifier
            naive_bayes.GaussianNB naive_bayes.MultinomialNB naive_bayes.BernoulliNB naive_bayes.ComplementNB
            discriminant_analysis.LinearDiscriminantAnalysis decomposition.TruncatedSVD
            dummy.DummyClassifier dummy.DummyRegressor""",
        # A single-row leaf of a regression tree stores that row's label.
        _ROW_RETAINING_TRAITS: """tree.DecisionTreeRegressor tree.ExtraTreeRegressor ensemble.RandomForestRegressor
            ensemble.ExtraTreesRegressor neighbors.KNeighborsClassifier neighbors.KNeighborsRegressor
            cluster.AgglomerativeClustering""",
        Traits(start="zeros", stop="targets"): "linear_model.Lasso linear_model.ElasticNet",
        Traits(start="unknown", stop="solver"): """svm.LinearSVC svm.LinearSVR
            linear_model.LogisticRegressionCV linear_model.LassoCV linear_model.ElasticNetCV""",
        Traits(stop="solver", rate="learning_rate", holds_rows=True): """ensemble.AdaBoostRegressor
            ensemble.GradientBoostingClassifier
            ensemble.GradientBoostingRegressor ensemble.HistGradientBoostingClassifier
            ensemble.HistGradientBoostingRegressor""",
    }
)

TRAITS: Mapping[str, Traits] = frozendict(
    {
        **{f"sklearn.{name}": traits for traits, names in _OTHER_CLASSES.items() for name in names.split()},
        **{family.estimator_class: family.traits for family in FAMILIES.values()},
    }
)


def import_object(path: str) -> Any:
    """Import the object at the dotted `path`, which must come from this package's tables, never from stored data."""
    module, _, attribute = path.rpartition(".")
    return getattr(importlib.import_module(module), attribute)
