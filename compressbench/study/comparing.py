"""`compare`, and its awaitable form."""

from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from compressbench.engine.schedule import Order
from compressbench.engine.side import Sides
from compressbench.files import StrPath
from compressbench.models.base import Model
from compressbench.pricing.prices import PricesArgument
from compressbench.running.episode import Host
from compressbench.scenarios.scenario import Budget
from compressbench.session.tokens import Estimator
from compressbench.study.base import Transcripts
from compressbench.study.live import LiveStudy, Scenarios
from compressbench.study.progress import ProgressArgument

if TYPE_CHECKING:
    from compressbench.report.report import Report


def compare(
    scenarios: Scenarios,
    sides: Sides,
    *,
    model: Model | Host | str | None = None,
    repetitions: int = 1,
    order: Order = "alternate",
    seed: int = 0,
    estimator: Estimator | None = None,
    budget: Budget | None = None,
    prices: PricesArgument = None,
    max_cost: float | None = None,
    concurrency: int | None = None,
    store: StrPath | None = None,
    executor: Executor | None = None,
    transcripts: Transcripts = False,
    progress: ProgressArgument = None,
    isolate_cache: bool = False,
) -> "Report":
    """Run the same task with compression off and on, and report savings against lost facts.

    It works inside Jupyter's running loop. An interrupt returns what has finished. An error that stops the
    study, such as an empty balance, carries what had finished as its `report`.

    Args:
        scenarios: One `Scenario` or several.
        sides: One reducer, a list of reducers, or a list of `Side` whose first is the baseline.
        model: A model, or a name such as `"deepseek:deepseek-flash"`. Left out, the ideal reader.
        repetitions: Pairs for each scenario. Each gets a new case where the scenario can make one.
        order: Which side runs first: `alternate` (rotating), `fixed` or `random`.
        seed: Decides the cases, and a random order.
        estimator: The ruler for tokens. Left out, `PieceEstimator()`.
        budget: Limits for each run. Left out, the scenario's own, or one sized to it.
        prices: `Prices` or a model's name for the conversation's model, or a mapping of them by model.
        max_cost: Dollars. Once they are spent no call starts, and the report holds what is done.
        concurrency: Pairs at once. The sides of one pair always run one after the other.
        store: A folder that keeps each run as it ends. The same call again resumes from it.
        executor: Any `concurrent.futures.Executor`, to run pairs in other processes or machines.
        transcripts: Keep each run's conversation, in the report and in what is saved. With `"memory"`,
            nothing that is saved or stored holds them.
        progress: Whether to show a bar, or a function that is given a `Progress` after each pair.
        isolate_cache: Start each run's requests with a nonce, so that no side warms another's cache.
    """
    return LiveStudy(**locals()).run()


async def acompare(scenarios: Scenarios, sides: Sides, **options: Any) -> "Report":
    """`compare` on the caller's own event loop, with the same arguments."""
    study = LiveStudy(scenarios, sides, **options)
    await study.play()
    return study.report()
