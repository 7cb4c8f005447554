"""Exits 0 if the service at HOST:PORT is serving, which means that its store takes writes."""

import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
    try:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 3)
    except grpc.RpcError as error:
        sys.exit(error.details())
sys.exit(0 if reply.status == reply.SERVING else "not serving")
