"""The methods of `Ledger` that replay runs, verify the log and export evidence."""

from collections.abc import Callable
from typing import Literal, Unpack, overload

lazy import pandas as pd

from ledger.api.methods.base_methods import BaseMethods
from ledger.options import (
    FilePath,
    FilePaths,
    RunNumber,
    SchedulerAddress,
    StageCallback,
    TableOptions,
    TableSource,
    Url,
)
lazy from ledger.actions.checkpoint import sign_checkpoint
lazy from ledger.actions.export import export_run
lazy from ledger.actions.list_entries import read_entries
lazy from ledger.actions.reproduce import reproduce_run, reproduce_runs
lazy from ledger.actions.verify_evidence import verify_ledger_against
lazy from ledger.api.conversion import parse_optional_run_number, parse_read_options, parse_run_number
lazy from ledger.api.evidence_files import read_external_checkpoints
lazy from ledger.api.loaded_model import export_model
lazy from ledger.api.results.audit_results import ReplayListResult, ReplayResult, VerificationResult
lazy from ledger.api.results.log_results import EntryListResult
lazy from ledger.api.results.operation_results import CheckpointResult, ExportResult
lazy from ledger.api.results.record_results import Run
lazy from ledger.api.results.reuse_results import ModelExportResult
lazy from ledger.audit.verified_view import VerifiedView
lazy from ledger.core.arguments import validate_bool, validate_callback
lazy from ledger.documents.log_entries import build_entry_list
lazy from ledger.documents.operation_summaries import build_export_summary, build_signed_checkpoint
lazy from ledger.documents.record import BundleInfo, build_record
lazy from ledger.documents.replay_summaries import build_replay_list, build_single_replay
lazy from ledger.documents.verification_summary import build_ledger_verification
lazy from ledger.errors import InputError, Parameter
lazy from ledger.tsp.roots import read_root_certificates


class AuditMethods(BaseMethods):
    def reproduce(
        self,
        run: RunNumber,
        data: TableSource = None,
        *,
        recorded_environment: bool = False,
        on_epoch: Callable[[int], None] | None = None,
        **options: Unpack[TableOptions],
    ) -> ReplayResult:
        """Train a run again from its record alone, and compare.

        Args:
            run: The run.
            data: The run's training data, if its stored rows were erased or left out of a bundle.
            recorded_environment: Refit under the recorded Python minor version and library versions. Unless they are
                cached, their wheels are installed from the package index.
            on_epoch: Called with the epoch number as a perceptron is replayed.
            **options: See `ledger.options.TableOptions`.

        Returns:
            The verdict, which is recorded unless the ledger is read-only.

        Raises:
            InputError: `data` is not the run's training data.
        """
        run_number = parse_run_number(run)
        validate_callback(on_epoch, "on_epoch")
        replay, entry_number = reproduce_run(
            self._session, run_number, data, parse_read_options(options), on_epoch, recorded_environment
        )
        return ReplayResult.from_document(build_single_replay(run_number, replay, entry_number))

    def reproduce_all(
        self,
        *,
        jobs: int = 1,
        sample: int | None = None,
        seed: int | None = None,
        recorded_environment: bool = False,
        scheduler: SchedulerAddress | None = None,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> ReplayListResult:
        """Replay every run, or a random sample of the replayable ones.

        Args:
            jobs: The number of runs to replay in parallel. Default: 1.
            sample: Replay only this many runs, selected at random.
            seed: The seed of `sample`. Default: generated and printed.
            recorded_environment: Refit under the recorded Python minor version and library versions. Unless they are
                cached, their wheels are installed from the package index.
            scheduler: Replay on the Dask cluster of this scheduler, such as tls://HOST:8786. The training rows are
                sent to it.
            on_progress: Called after each run with the number of runs replayed and the total.

        Returns:
            Each run's verdict, and the seed.

        Raises:
            UnavailableError: The cluster cannot be used. The verdicts that it had returned stay recorded.
        """
        on_progress = validate_callback(on_progress, "on_progress")
        replays, seed = reproduce_runs(self._session, jobs, sample, seed, on_progress, recorded_environment, scheduler)
        return ReplayListResult.from_document(build_replay_list(replays, seed))

    def verify(
        self, *, against: FilePaths = (), tsa_root: FilePaths = (), on_progress: StageCallback | None = None
    ) -> VerificationResult:
        """Check every hash, invariant and signature; changes nothing.

        Args:
            against: A checkpoint, bundle or issued report that you kept, which the log must extend.
            tsa_root: A PEM file with the root certificate of a time-stamp authority. Without it no token is trusted.
            on_progress: Called with the stage, "entries" or "blobs", the number checked so far and the total.

        Returns:
            Every problem that was found. `ok` is True if there is none.
        """
        verification, checkpoint = verify_ledger_against(
            self._session,
            read_external_checkpoints(against),
            read_root_certificates(tsa_root),
            validate_callback(on_progress, "on_progress"),
        )
        return VerificationResult.from_document(build_ledger_verification(verification, checkpoint))

    def checkpoint(self, output: FilePath | None = None, *, tsa: Url | None = None) -> CheckpointResult:
        """Sign the log's size and root, for someone else to keep.

        Args:
            output: The file to write the signed note to.
            tsa: An RFC 3161 time-stamp authority. Its token for the checkpoint is recorded in the ledger.

        Returns:
            The checkpoint and its signed note.

        Raises:
            TimestampError: The request to `tsa` fails, or its reply is invalid. Nothing is recorded.
        """
        checkpoint, note, timestamp = sign_checkpoint(self._session, output, tsa)
        return CheckpointResult.from_document(
            build_signed_checkpoint(self._session, checkpoint, note, output, timestamp)
        )

    @overload
    def export(
        self, run: RunNumber, output: FilePath, *, without_data: bool = ..., model_only: Literal[False] = ...
    ) -> ExportResult: ...

    @overload
    def export(self, run: RunNumber, output: FilePath, *, model_only: Literal[True]) -> ModelExportResult: ...

    def export(
        self, run: RunNumber, output: FilePath, *, without_data: bool = False, model_only: bool = False
    ) -> ExportResult | ModelExportResult:
        """Write one run as a bundle that verifies without the ledger.

        Args:
            run: The run.
            output: The .zip file to write, or the model file.
            model_only: Write only the model, in the format of its library, and give its digest.
            without_data: Leave out every blob that may hold cell values, the model and attachments included.

        Returns:
            The checkpoint at which the bundle is signed, or the digest of the model file and what it lacks.

        Raises:
            RuleError: The actor's key is not published, and the ledger is read-only.
        """
        run_number, with_data = parse_run_number(run), not validate_bool(without_data, "without_data")
        if validate_bool(model_only, "model_only"):
            if not with_data:
                raise InputError(t"{Parameter('without_data')} is for a bundle. Omit it or {Parameter('model_only')}.")
            return ModelExportResult.from_document(export_model(self._session, run_number, output))

        records: list[Run] = []  # One for each attempt: a concurrent erasure repeats the export.

        def render_record(view: VerifiedView) -> dict[str, bytes]:
            record = Run.from_document(build_record(view, run_number, bundle=BundleInfo(with_data=with_data)))
            records.append(record)
            return {"record.md": record.to_markdown().encode(), "record.html": record.to_html().encode()}

        checkpoint = export_run(self._session, run_number, output, with_data=with_data, render_record=render_record)
        summary = build_export_summary(self._session, checkpoint, output, records[-1])
        return ExportResult.from_document(summary)

    def list_entries(self, *, run: RunNumber | None = None, last: int | None = None) -> EntryListResult:
        """List the log's entries.

        Args:
            run: Only the entries of this run, with its deployments, retirements, findings, waivers and attachments.
            last: Only this many of the newest entries.

        Returns:
            The entries in log order.
        """
        entries, voids = read_entries(self._session, parse_optional_run_number(run), last)
        return EntryListResult.from_document(build_entry_list(entries, voids))

    def log(self, *, run: RunNumber | None = None, last: int | None = None) -> pd.DataFrame:
        """Return the result of `list_entries` for `run` and `last` as a DataFrame."""
        return self.list_entries(run=run, last=last).to_frame()
