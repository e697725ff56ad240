"""Trains models on in-process servers: `train_on_servers.py JOB NAME...`. Run it in a private namespace."""

import os
import sys

import tensorflow as tf

import trainer  # noqa: F401
from causcf_core.settings import load_job
from causcf_core.training_state import read_state
from trainer import executors
from trainer.data import Data
from trainer.loop import Loop

executors._MIN_SHARD_BYTES = 1024  # so that even these small networks are split
cluster = tf.train.ClusterSpec({"worker": ["127.0.0.1:7001"], "ps": ["127.0.0.1:7002", "127.0.0.1:7003"]})
servers = [
    tf.distribute.Server(cluster, job, task) for job in cluster.jobs for task in cluster.task_indices(job)
]
executor = executors.OnCluster(
    tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
)
for name in sys.argv[2:]:
    job = load_job(sys.argv[1]).with_model(name)
    data = Data(job.records)
    loop = Loop(job, data, executor, read_state(job, data.manifest))
    assert len({variable.device for variable in loop.model.trainable_variables}) == 2
    assert all("/job:ps" in variable.device for variable in loop.model.trainable_variables)
    loop.run()
os._exit(0)
