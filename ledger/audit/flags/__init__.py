"""Audit flags: conditions in a ledger that need a reviewer's attention."""

from ledger.audit.flags import monitoring_rules, rules, use_rules

__all__ = ["monitoring_rules", "rules", "use_rules"]  # Imported so that `FLAG_RULES` is complete for every importer.
