"""The public functions on a bundle. They need no ledger."""

from typing import Unpack

from ledger.options import FilePath, FilePaths, TableOptions, TableSource
lazy from ledger.actions.verify_evidence import verify_bundle_against
lazy from ledger.api.conversion import parse_read_options
lazy from ledger.api.evidence_files import read_external_checkpoints
lazy from ledger.api.results.audit_results import BundleVerificationResult, ReplayResult
lazy from ledger.audit.bundle import Bundle
lazy from ledger.audit.replay import replay_run
lazy from ledger.core.arguments import validate_bool
lazy from ledger.core.paths import expand_path
lazy from ledger.documents.replay_summaries import build_single_replay
lazy from ledger.documents.verification_summary import build_bundle_verification
lazy from ledger.store.home_directory import get_default_home
lazy from ledger.tsp.roots import read_root_certificates


def verify_bundle(path: FilePath, *, against: FilePaths = (), tsa_root: FilePaths = ()) -> BundleVerificationResult:
    """Verify every hash, proof and signature in a bundle.

    Args:
        path: The bundle's ZIP file.
        against: Checkpoints, bundles or issued reports of the same log size to compare it with.
        tsa_root: A PEM file with the root certificate of a time-stamp authority. Without it no token is trusted.

    Returns:
        Every problem that was found. `ok` is True if there is none.

    Raises:
        InputError: A file is unreadable, or a checkpoint has another size than the bundle's.
    """
    bundle = Bundle(expand_path(path, "path"))
    verification, checkpoint = verify_bundle_against(
        bundle, read_external_checkpoints(against), read_root_certificates(tsa_root)
    )
    summary = build_bundle_verification(verification, checkpoint, path=str(path), run_number=bundle.run, key=bundle.key)
    return BundleVerificationResult.from_document(summary)


def reproduce_bundle(
    path: FilePath, data: TableSource = None, *, recorded_environment: bool = False, **options: Unpack[TableOptions]
) -> ReplayResult:
    """Verify a bundle, then replay its run. Nothing is recorded.

    Args:
        path: The bundle's ZIP file.
        data: The training table or (X, y), for a bundle that was exported without its rows.
        recorded_environment: As in `Ledger.reproduce`.
        **options: See `ledger.options.TableOptions`.

    Returns:
        The verdict of the replay.

    Raises:
        EvidenceError: The bundle fails verification.
        InputError: The file is not a bundle, or `data` is not the run's training data.
    """
    bundle = Bundle(expand_path(path, "path"))
    recorded_environment = validate_bool(recorded_environment, "recorded_environment")
    replay = replay_run(
        bundle.read_view(),
        bundle.run,
        data,
        parse_read_options(options),
        recorded_environment=recorded_environment,
        home_directory=get_default_home(),
    )
    return ReplayResult.from_document(build_single_replay(bundle.run, replay))
