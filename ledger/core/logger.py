"""The `ledger` logger, for warnings that do not fail the operation."""

import logging

logger = logging.getLogger("ledger")
