"""The page of each document that has a layout, with the table of the sections that its layout may name."""

from ledger.render.blocks import Page
from ledger.render.layouts import Section, render_layout
from ledger.render.sections import batch_sections
lazy from ledger.documents.diagnosis_summary import DiagnosisSummary
lazy from ledger.documents.evaluation import Evaluation
lazy from ledger.documents.flag_summaries import Check
lazy from ledger.documents.model_inventory import ModelStatus
lazy from ledger.documents.notice import Notice
lazy from ledger.documents.record import Record
lazy from ledger.documents.report_content import FullReport, QuarterlyReport, WithheldReport
lazy from ledger.documents.threshold_shifts import Shift
lazy from ledger.render.sections import (
    correction_sections,
    decision_sections,
    diagnosis_sections,
    evaluation_sections,
    exception_sections,
    flag_sections,
    governance_sections,
    integrity_sections,
    model_sections,
    overview_sections,
    progress_sections,
    provenance_sections,
    quarter_sections,
    report_status_sections,
    role_sections,
    shift_sections,
    summary_sections,
    training_sections,
)


def render_record_page(record: Record, lang: str = "en", layout: str = "record") -> Page:
    """Return `record` in the layout "record", or in the shorter "review"."""
    sections: dict[str, Section[Record]] = {
        "purpose": summary_sections.render_purpose,
        "training_metadata": training_sections.render_training_metadata,
        "status": summary_sections.render_status,
        "flag_names": summary_sections.render_flag_names,
        "flags": flag_sections.render_run_flags,
        "search": provenance_sections.render_search,
        "epochs": progress_sections.render_epochs,
        "weights": progress_sections.render_weights,
        "decision_boundary": progress_sections.render_decision_boundary,
        "diagnosis": diagnosis_sections.render_recorded_diagnosis,
        "shift_timeline": shift_sections.render_shift_timeline,
        "metrics": evaluation_sections.render_recorded_metrics,
        "data_source": provenance_sections.render_data_source,
        "preprocessing": provenance_sections.render_preprocessing,
        "erasures": integrity_sections.render_erasures,
        "settings": provenance_sections.render_settings,
        "replays": integrity_sections.render_replays,
        "reviews_and_deployments": governance_sections.render_reviews_and_deployments,
        "roles": role_sections.render_signer_roles,
        "attachments": correction_sections.render_attachments,
        "voids": correction_sections.render_voids,
        "verification_steps": integrity_sections.render_verification_steps,
    }
    return render_layout(layout, record, sections, lang, record.ledger)


def render_trained_page(record: Record, lang: str = "en") -> Page:
    """Return the short form of `record` that follows training."""
    sections: dict[str, Section[Record]] = {
        "announcement": training_sections.render_announcement,
        "row_counts": provenance_sections.render_row_counts,
        "preprocessing": provenance_sections.render_preprocessing,
        "training_metadata": training_sections.render_training_metadata,
        "metrics": evaluation_sections.render_initial_metrics,
        "best_candidate": provenance_sections.render_best_candidate,
        "next_step": training_sections.render_next_step,
    }
    return render_layout("trained", record, sections, lang, record.ledger)


def render_report_page(report: QuarterlyReport, lang: str = "en") -> Page:
    if report.withheld:
        withheld_sections: dict[str, Section[WithheldReport]] = {
            "opening": report_status_sections.render_opening,
            "exceptions": exception_sections.render_exceptions,
            "integrity": report_status_sections.render_integrity,
        }
        return render_layout("withheld_report", report, withheld_sections, lang, report.ledger)
    sections: dict[str, Section[FullReport]] = {
        "opening": report_status_sections.render_opening,
        "exceptions": exception_sections.render_exceptions,
        "integrity": report_status_sections.render_integrity,
        "overview": overview_sections.render_overview,
        "matters": overview_sections.render_matters,
        "other_models": overview_sections.render_other_models,
        "models": model_sections.render_models,
        "inventory": quarter_sections.render_inventory,
        "shifts": shift_sections.render_shift_register,
        "runs": quarter_sections.render_runs,
        "replays": quarter_sections.render_replay_coverage,
        "approvals": quarter_sections.render_approvals,
        "batches": batch_sections.render_batch_totals,
        "findings": quarter_sections.render_finding_ages,
        "roles": role_sections.render_quarter_roles,
        "performance": quarter_sections.render_performance,
        "voids": correction_sections.render_voids,
        "restatements": quarter_sections.render_restatements,
        "verification_steps": report_status_sections.render_issuing_steps,
    }
    return render_layout("report", report, sections, lang, report.ledger)


def render_notice_page(notice: Notice, lang: str = "en") -> Page:
    sections: dict[str, Section[Notice]] = {
        "decisions": decision_sections.render_decisions,
        "contact": decision_sections.render_contact,
    }
    return render_layout("notice", notice, sections, lang, notice.ledger)


def render_model_page(model: ModelStatus, lang: str = "en") -> Page:
    sections: dict[str, Section[ModelStatus]] = {
        "deployed_run": governance_sections.render_deployed_run,
        "registration": governance_sections.render_registration,
        "deployment_periods": governance_sections.render_deployment_periods,
    }
    return render_layout("model", model, sections, lang, model.ledger)


def render_check_page(check: Check, lang: str = "en") -> Page:
    return render_layout("check", check, {"flags": flag_sections.render_check}, lang, check.ledger)


def render_evaluation_page(evaluation: Evaluation, lang: str = "en") -> Page:
    sections: dict[str, Section[Evaluation]] = {"evaluation": evaluation_sections.render_evaluation}
    return render_layout("evaluation", evaluation, sections, lang, evaluation.ledger)


def render_diagnosis_page(diagnosis: DiagnosisSummary, lang: str = "en") -> Page:
    return render_layout("diagnosis", diagnosis, {"diagnosis": diagnosis_sections.render_diagnosis}, lang)


def render_shift_page(shift: Shift, lang: str = "en") -> Page:
    return render_layout("shift", shift, {"shift": shift_sections.render_shift}, lang)
