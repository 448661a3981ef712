"""What every route may use."""

from dataclasses import dataclass

from streams.gateway.cluster import Cluster
from streams.gateway.delivery import Delivery
from streams.gateway.watch import Watch
from streams.runtime.control import Control
from streams.settings import Settings


@dataclass(frozen=True)
class Gateway:
    settings: Settings
    cluster: Cluster
    control: Control
    delivery: Delivery
    watch: Watch
