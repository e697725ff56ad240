"""Trains alone, resumes on two in-process servers, and saves both states. Run it in a private namespace."""

import os
import sys

import tensorflow as tf

import trainer  # noqa: F401
from causcf_core.settings import load_job
from causcf_core.training_state import read_state
from trainer.data import Data
from trainer.executors import InProcess, OnCluster
from trainer.loop import Loop

job, folder = load_job(sys.argv[1]), os.path.dirname(sys.argv[1])
data = Data(job.records)
state = read_state(job, data.manifest)
alone = Loop(job, data, InProcess(), state)
alone.run()
tf.train.Checkpoint(model=alone.model).write(f"{folder}/whole")

cluster = tf.train.ClusterSpec({"worker": ["127.0.0.1:7001"], "ps": ["127.0.0.1:7002", "127.0.0.1:7003"]})
servers = [
    tf.distribute.Server(cluster, role, index)
    for role in cluster.jobs
    for index in cluster.task_indices(role)
]
resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
model = Loop(job, data, OnCluster(resolver), state).model
devices = [part.device for part in model.user_tower.ids.table.variables]
assert len(set(devices)) == 2 and all("/job:ps" in device for device in devices), devices
tf.train.Checkpoint(model=model).write(f"{folder}/sharded")
os._exit(0)
