"""The methods of `Ledger` that create, copy, migrate and erase from the ledger."""

from collections.abc import Callable

from ledger.api.methods.base_methods import BaseMethods
from ledger.options import Address, FilePath, Name, RunNumber
lazy from ledger.actions.backup import create_backup
lazy from ledger.actions.copy import copy_ledger
lazy from ledger.actions.erase import ErasurePlan, erase_run
lazy from ledger.actions.init import init_ledger
lazy from ledger.actions.restore import record_restore
lazy from ledger.actions.subject.requests import SubjectErasure, erase_subject, show_subject
lazy from ledger.actions.upgrade import upgrade_ledger
lazy from ledger.api.conversion import parse_run_number
lazy from ledger.api.results.operation_results import (
    CopyResult,
    ErasurePlanResult,
    ErasureResult,
    InitResult,
    RestoreResult,
    UpgradeResult,
)
lazy from ledger.api.results.subject_results import SubjectErasurePlanResult, SubjectErasureResult, SubjectResult
lazy from ledger.core.arguments import validate_bool, validate_callback
lazy from ledger.documents.common import convert_entry
lazy from ledger.documents.operation_summaries import (
    RestoreSummary,
    build_copy_summary,
    build_erasure_summary,
    build_init_summary,
    build_upgrade_summary,
)
lazy from ledger.documents.subject_summaries import build_subject_erasure, build_subject_summary


class MaintenanceMethods(BaseMethods):
    def init(self, *, name: Name | None = None, timezone: Name | None = None, fiscal_year_start: int = 1) -> InitResult:
        """Create a ledger with explicit settings; optional.

        Args:
            name: The name on the ledger's documents.
            timezone: The time zone of all its dates. Default: this machine's.
            fiscal_year_start: The first month of the fiscal year, from 1 to 12. Default: 1.

        Returns:
            The settings.

        Raises:
            RuleError: The ledger exists.
        """
        init_ledger(self._session, name, timezone, fiscal_year_start)
        summary = build_init_summary(self._session.read_view().state, self._session.store.database.name)
        return InitResult.from_document(summary)

    def erase(
        self,
        run: RunNumber,
        *,
        reason: str,
        with_model: bool = False,
        confirm: Callable[[ErasurePlanResult], None] | None = None,
    ) -> ErasureResult:
        """Delete a run's stored rows permanently.

        Args:
            run: The run.
            reason: Why the rows are erased.
            with_model: Also erase its category names, medians and fitted model.
            confirm: Called with the planned erasure before anything is written. It raises to cancel.

        Returns:
            What was erased, and which other runs are affected.

        Raises:
            RuleError: The run never stored rows, or a live run is training on them.
            StorageError: The erasure is recorded, but a copy of the rows remains. Call `erase` again.
        """
        with_model, confirm = validate_bool(with_model, "with_model"), validate_callback(confirm, "confirm")

        def confirm_plan(plan: ErasurePlan) -> None:
            if confirm:
                confirm(ErasurePlanResult.from_document(build_erasure_summary(plan, with_model=with_model)))

        plan = erase_run(self._session, parse_run_number(run), reason, with_model=with_model, confirm=confirm_plan)
        return ErasureResult.from_document(build_erasure_summary(plan, with_model=with_model))

    def show_subject(self, id: str | int, *, model: Name | None = None) -> SubjectResult:
        """List all that the ledger holds on one person's identifier.

        Args:
            id: The identifier.
            model: The model whose runs are searched. Default: every model.

        Returns:
            The stored rows and decisions, what was derived from them, and the text that mentions the identifier.
        """
        data = show_subject(self._session.read_full_view(), id, model)
        return SubjectResult.from_document(build_subject_summary(data), protected_path=self._session.path)

    def erase_subject(
        self,
        id: str | int,
        *,
        model: Name,
        reason: str,
        with_model: bool = False,
        confirm: Callable[[SubjectErasurePlanResult], None] | None = None,
    ) -> SubjectErasureResult:
        """Delete one person's stored rows permanently, and keep everyone else's.

        Args:
            id: The person's identifier.
            model: The model that the identifier belongs to.
            reason: Why the rows are erased. It is stored, so it must not identify the person.
            with_model: Also erase each fitted model that holds the person's data, such as an SVM.
            confirm: Called with the planned erasure before anything is written. It raises to cancel.

        Returns:
            What was erased. If `complete` is False, `remaining` and `unsearched` list what was not.

        Raises:
            InputError: No stored row has the identifier, or the reason contains it.
            RuleError: A model holds the person's data and `with_model` is False, or a live run uses the rows.
            StorageError: The erasure is recorded, but a copy of the rows remains. Call `erase_subject` again.
        """
        with_model, confirm = validate_bool(with_model, "with_model"), validate_callback(confirm, "confirm")

        def confirm_plan(erasure: SubjectErasure) -> None:
            if confirm:
                confirm(SubjectErasurePlanResult.from_document(build_subject_erasure(erasure)))

        erasure = erase_subject(self._session, id, model, reason, with_model=with_model, confirm=confirm_plan)
        return SubjectErasureResult.from_document(build_subject_erasure(erasure))

    def backup(self, path: FilePath) -> CopyResult:
        """Write a verified copy to a new file; safe while others write.

        Args:
            path: The file to create, which must not exist.

        Returns:
            The size and root of the copy.
        """
        return CopyResult.from_document(build_copy_summary(str(path), create_backup(self._session, path)))

    def copy(self, target: Address) -> CopyResult:
        """Copy the ledger to a file or to PostgreSQL, with the same root.

        Args:
            target: A file that does not exist, or the URL of an empty PostgreSQL database.

        Returns:
            The size and root of the copy.

        Raises:
            RuleError: The database holds a ledger already.
        """
        return CopyResult.from_document(build_copy_summary(*copy_ledger(self._session, target)))

    def restore(self, *, reason: str) -> RestoreResult:
        """Record that a backup was restored, so that work can continue.

        Args:
            reason: Why the ledger was replaced.

        Returns:
            The recorded restore.

        Raises:
            RuleError: The ledger is damaged, or extends this machine's cached checkpoint.
        """
        entry = record_restore(self._session, reason)
        return RestoreResult.from_document(convert_entry(entry, RestoreSummary))

    def upgrade(self) -> UpgradeResult:
        """Migrate a ledger to this version's format.

        Returns:
            The formats before and after, the unchanged root, and the backup that was made first.
        """
        return UpgradeResult.from_document(build_upgrade_summary(upgrade_ledger(self._session)))
