"""webdataset, streaming each tar through curl from a signed address, which is quicker than starting an S3 client."""

from functools import partial

import boto3
import webdataset
from botocore.config import Config
from torch.utils.data import DataLoader

from benchmarks.contenders.streaming import augment, normalized
from benchmarks.timing import Stream
from benchmarks.workload import Workload

SHUFFLE_BUFFER = 2000  # samples, over all workers


def load(workload: Workload, workers: int) -> Stream:
    sign = partial(boto3.client("s3", config=Config(signature_version="s3v4")).generate_presigned_url, "get_object")
    urls = [sign({"Bucket": workload.folder.name, "Key": path.name}) for path in workload.shards()]
    buffer = SHUFFLE_BUFFER // workers
    dataset = webdataset.WebDataset(urls, resampled=True, shardshuffle=False).shuffle(buffer, initial=buffer)
    dataset = dataset.to_tuple("jpg", "cls").map(partial(augment, workload.shape[-1]))
    return normalized(workload, DataLoader(dataset, workload.batch_size, num_workers=workers))
