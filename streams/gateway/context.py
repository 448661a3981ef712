"""What every route may use."""

from dataclasses import dataclass, field

from streams.database.queries.pool import QueryPool
from streams.gateway.delivery.dispatcher import Delivery
from streams.gateway.subscribe.endpoint import Subscribers
from streams.gateway.watch.database import DatabaseWatch
from streams.gateway.watch.groups import GroupWatch
from streams.gateway.watch.problems import ProblemLedger, RoleProblems
from streams.gateway.watch.rates import TotalsHistory
from streams.gateway.worker_queries import WorkerQueries
from streams.runtime.cluster.control import Control
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.settings import Settings


@dataclass(frozen=True)
class Gateway:
    settings: Settings
    workers: WorkerQueries
    control: Control
    delivery: Delivery
    history: TotalsHistory
    groups: GroupWatch
    roles: RoleProblems
    problems: ProblemLedger
    subscribers: Subscribers
    logs: PartitionLogs
    database: QueryPool | None
    database_watch: DatabaseWatch = field(default_factory=DatabaseWatch)
