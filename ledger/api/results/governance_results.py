"""The results of the commands on models, reviews, findings, flags and the policy."""

from ledger.api.results.result import Listing, Result
from ledger.documents.flag_summaries import Check
from ledger.documents.governance_summaries import (
    DeploymentOutcome,
    FindingAmendmentOutcome,
    FindingClosure,
    PolicyStatus,
    ReviewOutcome,
    WaiverOutcome,
)
from ledger.documents.model_inventory import (
    FindingList,
    FindingOpening,
    ModelList,
    ModelStatus,
    Registration,
    Retirement,
)
lazy from ledger.render import listings, pages, receipts, result_tables
lazy from ledger.render.block_formatter import Blocks
lazy from ledger.render.blocks import Page
lazy from ledger.render.result_tables import Columns


class RegistrationResult(Result, Registration, frozen=True):
    """The result of `Ledger.register`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_registration(self)


class ModelListResult(Listing, ModelList, frozen=True):
    """The result of `Ledger.list_models`."""

    def _render_blocks(self) -> Blocks:
        return listings.render_model_list(self)

    def _build_columns(self) -> Columns:
        return result_tables.build_model_columns(self)


class ModelResult(Result, ModelStatus, frozen=True):
    """The result of `Ledger.model`."""

    def _render_page(self) -> Page:
        return pages.render_model_page(self)


class ReviewResult(Result, ReviewOutcome, frozen=True):
    """The result of `Ledger.review`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_review(self)


class DeploymentResult(Result, DeploymentOutcome, frozen=True):
    """The result of `Ledger.deploy`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_deployment(self)


class RetirementResult(Result, Retirement, frozen=True):
    """The result of `Ledger.retire`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_retirement(self)


class FindingOpeningResult(Result, FindingOpening, frozen=True):
    """The result of `Ledger.open_finding`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_finding_opening(self)


class FindingAmendmentResult(Result, FindingAmendmentOutcome, frozen=True):
    """The result of `Ledger.amend_finding`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_finding_amendment(self)


class FindingClosureResult(Result, FindingClosure, frozen=True):
    """The result of `Ledger.close_finding`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_finding_closure(self)


class FindingListResult(Listing, FindingList, frozen=True):
    """The result of `Ledger.list_findings`."""

    def _render_blocks(self) -> Blocks:
        return listings.render_finding_list(self)

    def _build_columns(self) -> Columns:
        return result_tables.build_finding_columns(self)


class WaiverResult(Result, WaiverOutcome, frozen=True):
    """The result of `Ledger.waive`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_waiver(self)


class PolicyResult(Result, PolicyStatus, frozen=True):
    """The result of `Ledger.policy`."""

    def _render_blocks(self) -> Blocks:
        return receipts.render_policy(self)


class CheckResult(Result, Check, frozen=True):
    """The result of `Ledger.check`."""

    def _render_page(self) -> Page:
        return pages.render_check_page(self)
