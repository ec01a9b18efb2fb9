"""The only names that stored data can cause to be imported. None of them writes a file or evaluates text as code."""

from typing import Any

from ledger.backends.sklearn.families import TRAITS, import_object
from ledger.errors import UnavailableError


def _parse_names(package: str, listing: str) -> frozenset[str]:
    """Return the import paths in `listing`, where a line is a module of `package` followed by names in it."""
    lines = (line.split() for line in listing.strip().splitlines())
    return frozenset(f"{package}.{module}.{name}" for module, *names in lines for name in names)


# Classes that retain only column aggregates, such as means and category names.
AGGREGATING_CLASSES = _parse_names(
    "sklearn",
    """
    pipeline Pipeline FeatureUnion
    compose ColumnTransformer TransformedTargetRegressor make_column_selector
    preprocessing StandardScaler MinMaxScaler MaxAbsScaler RobustScaler Normalizer Binarizer PowerTransformer
    preprocessing OneHotEncoder OrdinalEncoder LabelEncoder LabelBinarizer PolynomialFeatures FunctionTransformer
    impute SimpleImputer MissingIndicator
    feature_selection SelectKBest SelectPercentile SelectFromModel VarianceThreshold RFE RFECV
    feature_extraction.text TfidfTransformer HashingVectorizer
    ensemble VotingClassifier VotingRegressor StackingClassifier StackingRegressor BaggingClassifier BaggingRegressor
    multiclass OneVsRestClassifier OneVsOneClassifier
    calibration CalibratedClassifierCV
    model_selection GridSearchCV RandomizedSearchCV FixedThresholdClassifier TunedThresholdClassifierCV
    model_selection KFold StratifiedKFold GroupKFold StratifiedGroupKFold ShuffleSplit StratifiedShuffleSplit
    model_selection TimeSeriesSplit RepeatedKFold RepeatedStratifiedKFold GroupShuffleSplit LeaveOneOut LeavePOut
    model_selection LeaveOneGroupOut LeavePGroupsOut
    feature_selection GenericUnivariateSelect SelectFdr SelectFpr SelectFwe SequentialFeatureSelector
    feature_extraction FeatureHasher
    linear_model ARDRegression BayesianRidge Lars LarsCV LassoLars LassoLarsCV LassoLarsIC QuantileRegressor
    linear_model MultiTaskElasticNet MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV RidgeClassifierCV
    linear_model OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV SGDOneClassSVM TheilSenRegressor
    multiclass OutputCodeClassifier
    multioutput MultiOutputClassifier MultiOutputRegressor ClassifierChain RegressorChain
    naive_bayes CategoricalNB
    decomposition FactorAnalysis FastICA IncrementalPCA
    kernel_approximation RBFSampler AdditiveChi2Sampler SkewedChi2Sampler PolynomialCountSketch
    random_projection GaussianRandomProjection SparseRandomProjection
    """,
)
_ROW_RETAINING_CLASSES = _parse_names(
    "sklearn",
    """
    preprocessing QuantileTransformer KBinsDiscretizer TargetEncoder
    preprocessing SplineTransformer
    impute KNNImputer IterativeImputer
    isotonic IsotonicRegression
    ensemble IsolationForest RandomTreesEmbedding
    linear_model HuberRegressor RANSACRegressor
    discriminant_analysis QuadraticDiscriminantAnalysis
    cross_decomposition PLSRegression PLSCanonical PLSSVD CCA
    decomposition KernelPCA NMF MiniBatchNMF SparsePCA MiniBatchSparsePCA LatentDirichletAllocation
    kernel_approximation Nystroem
    kernel_ridge KernelRidge
    cluster MiniBatchKMeans MeanShift AffinityPropagation FeatureAgglomeration HDBSCAN OPTICS SpectralClustering
    mixture BayesianGaussianMixture
    covariance EllipticEnvelope
    neighbors NearestCentroid LocalOutlierFactor RadiusNeighborsClassifier RadiusNeighborsRegressor
    neighbors NeighborhoodComponentsAnalysis
    semi_supervised SelfTrainingClassifier
    svm OneClassSVM
    feature_extraction DictVectorizer
    feature_extraction.text CountVectorizer TfidfVectorizer
    """,
)
CLASSES = AGGREGATING_CLASSES | _ROW_RETAINING_CLASSES | frozenset(TRAITS)

FUNCTIONS = frozenset(f"numpy.{name}" for name in ("log", "log1p", "log2", "log10", "exp", "expm1", "sqrt", "square"))
FUNCTIONS |= {"numpy.mean", "numpy.median"}
FUNCTIONS |= _parse_names(
    "sklearn",
    """
    feature_selection f_classif f_regression r_regression chi2
    metrics accuracy_score balanced_accuracy_score precision_score recall_score f1_score roc_auc_score log_loss
    metrics average_precision_score brier_score_loss r2_score mean_squared_error root_mean_squared_error
    metrics mean_absolute_error median_absolute_error max_error mean_absolute_percentage_error mean_pinball_loss
    metrics mean_squared_log_error root_mean_squared_log_error explained_variance_score
    metrics mean_poisson_deviance mean_gamma_deviance mean_tweedie_deviance
    metrics d2_absolute_error_score d2_brier_score d2_log_loss_score d2_pinball_score d2_tweedie_score
    metrics fbeta_score jaccard_score matthews_corrcoef cohen_kappa_score hamming_loss hinge_loss zero_one_loss
    metrics top_k_accuracy_score dcg_score ndcg_score coverage_error label_ranking_loss
    metrics label_ranking_average_precision_score
    metrics.cluster adjusted_mutual_info_score adjusted_rand_score completeness_score fowlkes_mallows_score
    metrics.cluster homogeneity_score mutual_info_score normalized_mutual_info_score rand_score v_measure_score
    metrics._scorer positive_likelihood_ratio negative_likelihood_ratio
    """,
)
# A stored model may have these, and a recipe may not. Histogram boosting applies the first to its numeric columns, and
# the others draw random numbers that no recorded seed controls.
INTERNAL_FUNCTIONS = _parse_names(
    "sklearn",
    """
    utils check_array
    feature_selection mutual_info_classif mutual_info_regression
    """,
)
# A wrapper of an estimator that was fitted before the run, on unknown rows. A recipe cannot construct it.
PREFITTED_CLASSES = frozenset({"sklearn.frozen.FrozenEstimator"})

# Types that appear as values, such as an encoder's dtype.
TYPES = frozenset(f"builtins.{name}" for name in ("int", "float", "str", "bool", "object")) | {
    *(f"numpy.{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"numpy.{name}" for name in ("float16", "float32", "float64", "bool", "str_", "number", "object_")),
}

# Classes that occur inside fitted estimators. A recipe cannot construct these.
INTERNAL_CLASSES = _parse_names(
    "sklearn",
    """
    neural_network._stochastic_optimizers AdamOptimizer SGDOptimizer
    calibration _CalibratedClassifier _SigmoidCalibration
    metrics._scorer _Scorer _PassthroughScorer _MultimetricScorer _CurveScorer
    ensemble._hist_gradient_boosting.binning _BinMapper
    ensemble._hist_gradient_boosting.predictor TreePredictor
    _loss.link IdentityLink LogLink LogitLink HalfLogitLink MultinomialLogit Interval
    _loss.loss HalfSquaredError AbsoluteError PinballLoss HuberLoss HalfPoissonLoss HalfGammaLoss HalfTweedieLoss
    _loss.loss HalfTweedieLossIdentity HalfBinomialLoss HalfMultinomialLoss ExponentialLoss
    neighbors KDTree
    preprocessing KernelCenterer
    multiclass _ConstantPredictor
    metrics._dist_metrics EuclideanDistance64 ManhattanDistance64
    """,
)
SPLINE_CLASSES = frozenset({"scipy.interpolate.BSpline", "scipy.interpolate._bsplines._BSpline"})
NAMED_TUPLES = frozenset({"sklearn.impute._iterative._ImputerTriplet"})
LOSSES = _parse_names(
    "sklearn",
    """
    linear_model._sgd_fast Hinge SquaredHinge ModifiedHuber EpsilonInsensitive SquaredEpsilonInsensitive
    _loss._loss CyHalfSquaredError CyAbsoluteError CyPinballLoss CyHuberLoss CyHalfPoissonLoss CyHalfGammaLoss
    _loss._loss CyHalfTweedieLoss CyHalfTweedieLossIdentity CyHalfBinomialLoss CyHalfMultinomialLoss CyExponentialLoss
    """,
)


def import_trusted(name: str, allowed_names: frozenset[str]) -> Any:
    """Import `name`, or raise UnavailableError without importing anything if it is not in `allowed_names`."""
    if name not in allowed_names:
        raise UnavailableError(f"{name[:200]} is not on the fixed list of trusted types")
    return import_object(name)


def reject_file_input(estimator: object) -> None:
    """Raise UnavailableError if `estimator` is a text vectorizer that treats its rows as files to read."""
    if getattr(estimator, "input", "content") != "content":
        raise UnavailableError(f"its {type(estimator).__name__} reads files")
