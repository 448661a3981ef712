"""What every route may use."""

from dataclasses import dataclass

from streams.gateway.delivery.dispatcher import Delivery
from streams.gateway.watch.rates import RateSampler
from streams.gateway.worker_queries import WorkerQueries
from streams.runtime.cluster.control import Control
from streams.settings import Settings


@dataclass(frozen=True)
class Gateway:
    settings: Settings
    workers: WorkerQueries
    control: Control
    delivery: Delivery
    rates: RateSampler
