"""What a bench has spent, and the limit of `--max-cost`."""

import math

from harness.agents.select import AgentChoice
from harness.errors import Refusal
from harness.evidence.receipt import Receipt


def require_countable(max_cost: float, agent: AgentChoice | None) -> None:
    """Refuse a `--max-cost` that could not be enforced."""
    if not 0 < max_cost < math.inf:
        raise Refusal("--max-cost must be more than 0 dollars. Write it like 25.")
    if agent is None or agent.model is None:
        raise Refusal("--max-cost counts what a model costs. Add --model PROVIDER/NAME.")
    from harness.agents.prices import Prices
    from harness.agents.wire.endpoint import find_endpoint

    # With a cluster, only the workers have the key.
    endpoint = find_endpoint(agent.model, agent.base_url, needs_key=False)
    Prices(endpoint, agent.price).require_known("--max-cost")


class Spending:
    """The dollars of every receipt in a bench's folder, those of retried errors included."""

    def __init__(self, max_cost: float | None) -> None:
        self.max_cost = max_cost
        self.total = 0.0
        self._paid_runs: set[str] = set()

    def add(self, receipt: Receipt) -> None:
        # A regrade repeats the cost of the run whose work it grades.
        run_id = receipt.regrades or receipt.run_id
        if receipt.usage.cost_usd and run_id not in self._paid_runs:
            self._paid_runs.add(run_id)
            self.total = round(self.total + receipt.usage.cost_usd, 10)

    def at_limit(self, live_cost_usd: float = 0) -> bool:
        return self.max_cost is not None and self.total + live_cost_usd >= self.max_cost
