"""The ShardedFilename and ShardedFilespec ops, which check no ranges either."""


def sharded_filename(basename: str, shard: int, num_shards: int) -> str:
    """Such as "users-00001-of-00004"."""
    return f"{basename}-{shard:05d}-of-{num_shards:05d}"


def sharded_filespec(basename: str, num_shards: int) -> str:
    """The glob for those names, such as "users-?????-of-00004"."""
    return f"{basename}-?????-of-{num_shards:05d}"
