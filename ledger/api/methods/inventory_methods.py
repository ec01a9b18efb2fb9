"""The methods of `Ledger` that register, review, deploy and retire models."""

lazy import pandas as pd

from ledger.api.methods.base_methods import BaseMethods
from ledger.options import Day, Name, RunNumber, Texts
lazy from ledger.actions.deploy import deploy_run
lazy from ledger.actions.list_models import read_inventory_view
lazy from ledger.actions.register import register_model
lazy from ledger.actions.retire import retire_model
lazy from ledger.actions.review import review_run
lazy from ledger.api.conversion import parse_optional_date, parse_run_number
lazy from ledger.api.results.governance_results import (
    DeploymentResult,
    ModelListResult,
    ModelResult,
    RegistrationResult,
    RetirementResult,
    ReviewResult,
)
lazy from ledger.core.arguments import validate_bool, validate_name
lazy from ledger.documents.common import convert_entry
lazy from ledger.documents.governance_summaries import build_deployment_outcome, build_review_outcome
lazy from ledger.documents.model_inventory import Registration, Retirement, build_model_list, build_model_status


class InventoryMethods(BaseMethods):
    def register(
        self,
        name: Name,
        *,
        owner: Name | None = None,
        purpose: str | None = None,
        tier: str | int | None = None,
        uses: Texts | None = None,
        limitations: Texts | None = None,
        review_months: int | None = None,
        limits: Texts | None = None,
        contact: str | None = None,
        consequence: str | None = None,
    ) -> RegistrationResult:
        """Describe a model, or change its description.

        Args:
            name: The name of the model. For a registered one, omitted arguments keep their values.
            owner: Who is accountable for it. Required for a new model.
            purpose: What it is for. Required for a new model.
            tier: Its risk tier, in your own terms.
            uses: An approved use.
            limitations: A known limitation.
            review_months: The review interval in months. Default: the policy's.
            limits: A requirement on a metric in use, such as "recall>=0.6". "none" removes all.
            contact: How a person can contest a decision. Every notice quotes it.
            consequence: What follows for a case that is predicted positive. Every notice quotes it.

        Returns:
            The recorded description.
        """
        entry = register_model(
            self._session, name, owner, purpose, tier, uses, limitations, review_months, limits, contact, consequence
        )
        return RegistrationResult.from_document(convert_entry(entry, Registration))

    def list_models(self) -> ModelListResult:
        """List the models.

        Returns:
            Each registered or deployed model, with its run in use today.
        """
        return ModelListResult.from_document(build_model_list(read_inventory_view(self._session)))

    def models(self) -> pd.DataFrame:
        """Return the result of `list_models` as a DataFrame."""
        return self.list_models().to_frame()

    def model(self, name: Name, *, as_of: Day | None = None) -> ModelResult:
        """Show a model's run in use, threshold and approval on a date.

        Args:
            name: The name of the model.
            as_of: The date. Default: today.

        Returns:
            The model's status on that date, and all of its periods of use.
        """
        view = read_inventory_view(self._session, name := validate_name(name, "name"))
        return ModelResult.from_document(build_model_status(view, name, parse_optional_date(as_of, "as_of")))

    def review(
        self,
        run: RunNumber,
        *,
        approve: bool,
        comment: str,
        conditions: Texts = (),
        due: Day | None = None,
        unchanged_since: int | None = None,
    ) -> ReviewResult:
        """Sign an approval or a rejection of a run.

        Args:
            run: The run, which is reviewed together with its shifts. An approval adopts its proposed ones.
            approve: True for an approval, False for a rejection.
            comment: The grounds for the decision.
            conditions: A condition of the approval. Each becomes a finding.
            due: The due date of the conditions. Default: the next review.
            unchanged_since: The log size in the record that you read. Nothing is recorded if the run's shifts,
                evaluations, reviews, findings or attachments changed after it.

        Returns:
            The review, with the run's scheduled shifts, open flags and open findings.

        Raises:
            RuleError: The run has no model, it changed after `unchanged_since`, or an approval is by the actor who
                trained or shifted it.
        """
        entry = review_run(
            self._session,
            run_number := parse_run_number(run),
            approve=approve,
            comment=comment,
            conditions=conditions,
            due=parse_optional_date(due, "due"),
            unchanged_since=unchanged_since,
        )
        return ReviewResult.from_document(build_review_outcome(entry, self._read_record(run_number)))

    def deploy(
        self, run: RunNumber, *, effective: Day | None = None, without_approval: bool = False, reason: str | None = None
    ) -> DeploymentResult:
        """Put a run into use for its model.

        Args:
            run: The run.
            effective: The date on which it takes effect. Default: today.
            without_approval: Declare that the run goes into use unapproved.
            reason: Why it is deployed. Required with `without_approval`.

        Returns:
            The recorded deployment, with the run's open findings.

        Raises:
            RuleError: The run has no model, is in use already, or has no approval that covers `effective`.
        """
        run_number, effective_on = parse_run_number(run), parse_optional_date(effective, "effective")
        without_approval = validate_bool(without_approval, "without_approval")
        entry = deploy_run(self._session, run_number, effective_on, without_approval=without_approval, reason=reason)
        return DeploymentResult.from_document(build_deployment_outcome(entry, self._read_record(run_number)))

    def retire(self, model: Name, *, reason: str, effective: Day | None = None) -> RetirementResult:
        """Take a model out of use.

        Args:
            model: The name of the model.
            reason: Why it is retired.
            effective: The date on which it takes effect. Default: today.

        Returns:
            The recorded retirement.

        Raises:
            RuleError: The model is not in use on that date.
        """
        entry = retire_model(self._session, model, reason, parse_optional_date(effective, "effective"))
        return RetirementResult.from_document(convert_entry(entry, Retirement))
