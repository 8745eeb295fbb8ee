"""Runs on a fleet of workers. Needs the `temporal` extra.

Temporal queues a run, retries it when its worker dies, and holds it while it waits for approval.
The work is done by the ordinary `app.run` and `app.resume`, on checkpoints that all workers share.
"""

from thena.errors import RunFailedError, missing_extra

try:
    from thena.integrations.temporal.fleet import Fleet
    from thena.integrations.temporal.workflow import Submission
except ImportError as error:
    raise missing_extra("thena.integrations.temporal", "temporal") from error

__all__ = ["Fleet", "RunFailedError", "Submission"]
