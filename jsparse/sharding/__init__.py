"""Matrices whose rows are spread over the devices of a mesh."""

from jsparse.sharding._distribute import from_local_rows, shard_rows
from jsparse.sharding._matrix import ShardedCSR
from jsparse.sharding._partition import partition

__all__ = ["ShardedCSR", "from_local_rows", "partition", "shard_rows"]
