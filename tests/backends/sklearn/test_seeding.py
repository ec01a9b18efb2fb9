import inspect
import re
from decimal import Decimal

import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from ledger.backends.sklearn.allowlist import CLASSES
from ledger.backends.sklearn.families import import_object
from ledger.backends.sklearn.fitting import plan_fit
from ledger.backends.sklearn.seeding import set_seeds
from tests.backends.sklearn.fit_harness import RecordedFit, make_binary_data, make_documents

X, y = make_binary_data(60)
CATEGORIES = np.digitize(X, [-0.5, 0, 0.5])
# libsvm is passed a number from the global generator, but uses it only for class probabilities.
# The dataset of SGDOneClassSVM is passed one too, for a sampling method that it does not call.
UNUSED_DRAW_CLASSES = ("SVR", "NuSVR", "OneClassSVM", "SGDOneClassSVM")
MULTI_OUTPUT_PATTERN = re.compile("CCA|PLS|MultiTask|MultiOutput|Chain")


def build_component(component_class):
    """Return an instance of `component_class` with default seeds and the fewest arguments that make it fit."""
    name, parameters = component_class.__name__, inspect.signature(component_class).parameters
    tree = DecisionTreeRegressor() if "Regressor" in name else DecisionTreeClassifier()
    required = {"estimator": tree, "estimators": [("tree", tree)], "steps": [("tree", tree)]}
    required |= {
        "transformer_list": [("scaler", StandardScaler())],
        "transformers": [("scaler", StandardScaler(), [0])],
    }
    required |= {
        "param_grid": {"max_depth": [1, 2]},
        "param_distributions": {"max_depth": range(1, 50)},
        "p": 59,
        "n_groups": 1,
    }
    params = {
        key: required[key] for key, value in parameters.items() if value.default is value.empty and key in required
    }
    fast_params = {"n_estimators": 2, "max_iter": 3, "n_iter": 2, "subsample": 0.5 if "Boost" in name else 1000}
    params |= {"estimator": tree} if name == "SelfTrainingClassifier" else {}
    params |= {"n_components": 2} if name.endswith("RandomProjection") else {}
    return component_class(**params | {key: value for key, value in fast_params.items() if key in parameters})


@pytest.mark.parametrize("path", sorted(path for path in CLASSES if not path.endswith("make_column_selector")))
@pytest.mark.filterwarnings("ignore")
def test_seeded_trusted_class_never_draws_from_global_generator(path):
    component = build_component(import_object(path))
    name = type(component).__name__
    labels = np.exp(X[:, 0]) if hasattr(component, "fit") and is_regressor(component) else y
    labels = np.column_stack([labels, labels[::-1]]) if MULTI_OUTPUT_PATTERN.search(name) else labels
    set_seeds(component, labels, 5)
    original_state = repr(np.random.get_state())
    if hasattr(component, "split"):
        list(component.split(X, y, np.arange(60) % 10))
    elif name.startswith("Label"):
        component.fit_transform(y)
    elif name in ("DictVectorizer", "FeatureHasher"):
        component.fit_transform([{"a": 1}])
    elif name.endswith("Vectorizer"):
        component.fit_transform(make_documents()[0])
    else:
        features = CATEGORIES[:, 0] if name == "IsotonicRegression" else CATEGORIES
        getattr(component, "fit_transform", component.fit)(features + 1.0, labels)
    if name in UNUSED_DRAW_CLASSES:
        first, second = (clone(component).fit(X, labels) for _ in range(2))
        assert np.array_equal(*(getattr(fit, "decision_function", fit.predict)(X) for fit in (first, second)))
    else:
        assert repr(np.random.get_state()) == original_state


def test_no_trusted_class_has_unhandled_seed_parameter():
    names = {name for path in CLASSES for name in inspect.signature(import_object(path)).parameters}
    names -= {"seeds", "bin_seeding"}  # The starting points of MeanShift.
    assert {name for name in names if "seed" in name or "random" in name or "rng" in name} == {"random_state"}


@pytest.mark.parametrize(
    ("final_step", "labels", "splitter_class"),
    [(LogisticRegression(), y, StratifiedKFold), (LinearRegression(), X[:, 0], KFold)],
)
def test_target_encoder_is_seeded_with_its_default_kind_of_folds(final_step, labels, splitter_class):
    pipeline = make_pipeline(TargetEncoder(), clone(final_step))
    run = RecordedFit(pipeline, CATEGORIES, labels, seed=5)
    expected = make_pipeline(TargetEncoder(cv=splitter_class(5, shuffle=True, random_state=5)), clone(final_step))
    np.testing.assert_allclose(pipeline[-1].coef_, expected.fit(CATEGORIES, labels)[-1].coef_)
    assert (run.plan.seed, run.replay().verdict) == (5, "identical")


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(make_pipeline(TargetEncoder(), LinearRegression()), {"targetencoder__cv": [2, 3]}, cv=2),
        GridSearchCV(DecisionTreeRegressor(max_features=1), {"random_state": [None]}, cv=2),
        TransformedTargetRegressor(
            make_pipeline(TargetEncoder(), LinearRegression()), func=np.log1p, inverse_func=np.expm1
        ),
    ],
    ids=["folds in a grid", "seed in a grid", "transformed target"],
)
def test_nested_source_of_randomness_is_seeded(estimator):
    run = RecordedFit(clone(estimator), CATEGORIES, y, seed=5)
    assert (run.plan.seed, run.replay().verdict) == (5, "identical")


class CustomBooster(BaseEstimator):
    def __init__(self, seed=None, learning_rate=0.05):
        self.seed, self.learning_rate = seed, learning_rate

    def fit(self, X, y):
        return self


class AliasedBooster(CustomBooster):
    def __init__(self, seed=None, random_state=None):
        self.seed, self.random_state = seed, random_state


@pytest.mark.parametrize(
    ("estimator", "expected_seed", "expected_params"),
    [
        (CustomBooster(seed=7), 7, {"seed": 7}),
        (CustomBooster(), 5, {"seed": 5}),
        (CustomBooster(seed="clock"), None, {"seed": "clock"}),
        (AliasedBooster(seed=7), 7, {"seed": 7, "random_state": None}),
        (AliasedBooster(seed=7, random_state=8), None, {"seed": 7, "random_state": 8}),
        (LinearRegression(), None, {}),
        (GridSearchCV(DecisionTreeClassifier(), {"random_state": [1, 2]}), None, {}),
    ],
    ids=repr,
)
def test_recorded_seed_is_one_that_the_estimator_receives(estimator, expected_seed, expected_params):
    assert plan_fit(estimator, X, y, {}, 5).seed == expected_seed
    assert estimator.get_params().items() >= expected_params.items()


def test_frozen_estimator_is_not_seeded():
    forest = RandomForestClassifier(2).fit(X, y)
    assert (plan_fit(CalibratedClassifierCV(FrozenEstimator(forest)), X, y, {}, 5).seed, forest.random_state) == (
        None,
        None,
    )


def test_learning_rate_of_untrusted_class_is_declared():
    start = plan_fit(CustomBooster(), X, y, {}, 5).start
    assert (start.learning_rate_basis, start.learning_rate) == ("declared", Decimal("0.05"))


@pytest.mark.parametrize("request_value", [True, "initial_weights", False])
@pytest.mark.parametrize("is_nested", [False, True])
def test_routed_initial_weights_are_recorded_and_not_overwritten(request_value, is_nested):
    weights = np.array([[1.0, 2, 3, 4]])
    with sklearn.config_context(enable_metadata_routing=True):
        step = SGDClassifier(learning_rate="constant", eta0=1e-12).set_fit_request(coef_init=request_value)
        fit_params = {{True: "coef_init"}.get(request_value, request_value): weights} if request_value else {}
        run = RecordedFit(
            make_pipeline(StandardScaler(), make_pipeline(step) if is_nested else step), X, y, **fit_params
        )
    assert weights.tolist() == [[1, 2, 3, 4]]
    assert run.start.origin == ("given" if request_value else "zeros")
    # The learning rate is too small to move the weights from where the estimator started.
    np.testing.assert_allclose(step.coef_[0], np.array(run.start.weights or [0] * 4, dtype=float), atol=1e-6)
