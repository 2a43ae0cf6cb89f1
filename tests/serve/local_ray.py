"""Our application with scripted engines on a new local Ray, until standard input closes.

    python local_ray.py FOLDER PORT

Nothing may leave the machine. Left alone, Ray would find its address by a route to 8.8.8.8, and
would ask the clouds' metadata services where it runs even with usage statistics off. And each
replica would open a port on every interface.
"""

import os
import sys
from pathlib import Path


def on_loopback(options_here):
    """It runs in each replica just before Ray opens that port, for which Ray has no setting."""

    def confined(settings):
        from ray.serve._private import replica

        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")
        return options_here(settings)

    return confined


def main(folder, port):
    root = str(Path(__file__).parents[2])
    # With a cluster's description at hand, Ray does not ask for metadata.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=str(folder),
        PYTHONPATH=root,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On any system, this keeps Ray on loopback.
        RAY_worker_niceness="0",
        # On a busy machine, a replica that is slow to say how busy it is would be passed over.
        RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S="5",
        RAY_SERVE_MAX_QUEUE_LENGTH_RESPONSE_DEADLINE_S="5",
    )
    sys.path.insert(0, root)

    import ray
    from ray import serve
    from ray._private import services

    from midspan.cli import cluster
    from tests.serve import scripted

    assert not services.ray_constants.ENABLE_RAY_CLUSTER
    ray.init(
        "local",
        num_cpus=3,
        num_gpus=0,
        resources={"TPU": 0},
        include_dashboard=False,
        object_store_memory=100 << 20,
        _temp_dir=str(folder),
    )
    try:
        cluster.build_service = scripted.build_service
        cluster._options_here = on_loopback(cluster._options_here)
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(cluster.build({"replicas": "2", "gpus_per_replica": "0", "model": "scripted"}))
        print("deployed", flush=True)
        sys.stdin.read()
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
