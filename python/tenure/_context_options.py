"""The options of green contexts and of the resources that they are made from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from tenure._limits import MAX_HARDWARE_UNITS, read_at_most
from tenure.typing import DeviceResourcesType, WorkqueueSharingScopeType


@dataclass
class ContextOptions:
    """Options for ``Device.create_context``.

    Attributes:
        resources: What the context may use: groups of one split, and at most one WorkqueueResource.
    """

    resources: DeviceResourcesType


@dataclass
class SMResourceOptions:
    """Options for ``SMResource.split``. Each is one value for all groups, or a sequence with one for each.

    Attributes:
        count: The multiprocessors of a group. None leaves it to the driver. Give one for each group.
        coscheduled_sm_count: How many must lie in one processing cluster. Needs CUDA 13.1.
        preferred_coscheduled_sm_count: How many should, where that is possible. Needs CUDA 13.1.
        backfill: Whether the count may be made up with others. Has no effect before CUDA 13.1.
    """

    count: int | Sequence[int] | None = None
    coscheduled_sm_count: int | Sequence[int] | None = None
    preferred_coscheduled_sm_count: int | Sequence[int] | None = None
    backfill: bool | Sequence[bool] = False

    def _groups(self) -> list[tuple[object, ...]]:
        length = None
        if isinstance(self.count, Sequence):
            length = len(read_at_most(MAX_HARDWARE_UNITS, self.count, "count"))
        columns = []
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Sequence) and len(value) != length:
                raise ValueError(
                    f"{field.name} has {len(value)} entries, so count must be a sequence of as many"
                )
            columns.append(
                value if isinstance(value, Sequence) else [value] * (1 if length is None else length)
            )
        return list(zip(*columns, strict=True))


@dataclass
class WorkqueueResourceOptions:
    """Options for ``WorkqueueResource.configure``. None leaves a setting as it is.

    Attributes:
        sharing_scope: With which contexts the queues are shared.
        concurrency_limit: How many streams are expected to have work at once.
    """

    sharing_scope: WorkqueueSharingScopeType | str | None = None
    concurrency_limit: int | None = None

    def __post_init__(self) -> None:
        if self.sharing_scope is not None:
            WorkqueueSharingScopeType(self.sharing_scope)
        if self.concurrency_limit is not None and self.concurrency_limit < 1:
            raise ValueError(f"concurrency_limit must be at least 1, got {self.concurrency_limit}")
