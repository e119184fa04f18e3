"""What a results file says of its workers."""

from pydantic import BaseModel


class Worker(BaseModel):
    shard: int
    replica: int
    is_judge: bool = False
    state: str
    start_time: float
    end_time: float
    load_seconds: float
    busy_seconds: float
    device: str
    gpus: int


class Totals(BaseModel):
    gpus_per_worker: int
    worker_hours: float
    gpu_hours: float
    saved_worker_hours: float | None
    saved_gpu_hours: float | None
    unreadable_workers: int
