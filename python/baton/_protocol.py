"""The messages of Baton's gRPC methods. A method is named as "SandboxNode/Create"."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from . import _descriptors

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
]


@functools.cache
def _pool() -> Any:
    """A pool of our own, which cannot clash with the application's .proto files."""
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(_descriptors.load()).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


@functools.cache
def message_types(method: str) -> tuple[Any, Any]:
    """Of its request and its reply."""
    service, name = method.split("/")
    found = _pool().FindServiceByName(f"baton.proto.{service}").methods_by_name[name]
    return message_factory.GetMessageClass(found.input_type), message_factory.GetMessageClass(found.output_type)


def bind(kind: Any, method: str) -> Any:
    """`kind` is a method of a channel, such as its unary_unary."""
    request_type, reply_type = message_types(method)
    return kind(f"/baton.proto.{method}", request_type.SerializeToString, reply_type.FromString)
