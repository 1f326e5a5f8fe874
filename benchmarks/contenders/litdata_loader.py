"""litdata, streaming the same JPEG bytes from chunks in its own format. Writing them is part of its cold start."""

import tarfile
from functools import partial
from tempfile import mkdtemp

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import downloader
from litdata.streaming.cache import Cache

from benchmarks.contenders.streaming import augment, normalized
from benchmarks.timing import Stream
from benchmarks.workload import CACHE_BYTES, SHARD_IMAGES, Workload

CHUNK_IMAGES = 256  # it fetches whole chunks, and each worker should have room for several

# Its fast downloader has no public setting for a server without TLS, as ours on loopback is.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


def load(workload: Workload, workers: int) -> Stream:
    if not (workload.converted / "index.json").exists():
        _convert(workload)
    dataset = StreamingDataset(
        f"s3://{workload.converted.name}",
        cache_dir=mkdtemp(dir=workload.data_root),
        max_cache_size=CACHE_BYTES,  # it reads as far ahead as this allows
        shuffle=True,
        transform=partial(augment, workload.shape[-1]),
    )
    loader = StreamingDataLoader(dataset, batch_size=workload.batch_size, num_workers=workers, persistent_workers=True)
    return normalized(workload, loader)


def _convert(workload: Workload) -> None:
    """With the writer behind `litdata.optimize`, which would start processes of its own."""
    chunks = Cache(str(workload.converted), chunk_size=CHUNK_IMAGES)
    for number, path in enumerate(workload.shards()):
        with tarfile.open(path) as tar:
            contents = [tar.extractfile(member).read() for member in tar]
        for index, (photo, label) in enumerate(zip(contents[::2], contents[1::2], strict=True), number * SHARD_IMAGES):
            chunks[index] = photo, int(label)
    chunks.done()
    chunks.merge()
