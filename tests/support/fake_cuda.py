"""Stands in for `torch` inside `fastcass.torch`, with a GPU that is as late as CUDA allows.

A copy happens only when something waits for it. A pinned slab that is rewritten too early, or a
batch that is used without a wait, therefore holds the wrong rows.
"""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch

from fastcass.torch import _cuda, _devices, _pinned


@contextmanager
def fake_cuda():
    fake = FakeCuda()
    with ExitStack() as stack:
        for module in (_cuda, _devices, _pinned):
            stack.enter_context(mock.patch.object(module, "torch", fake))
        yield fake


class FakeCuda:
    def __init__(self):
        self.calls = []
        self.pinned = []
        self.threads = set()  # Those that have called it.
        self.current = Stream(self, "default")
        self.cuda = SimpleNamespace(
            is_available=lambda: True,
            current_device=lambda: 0,
            device=lambda device: nullcontext(),
            Stream=lambda device: Stream(self, "copy"),
            stream=self.using,
            current_stream=lambda device: self.current,
        )

    def __getattr__(self, name):
        return getattr(torch, name)

    def note(self, call):
        self.calls.append(call)
        self.threads.add(threading.current_thread())

    @contextmanager
    def using(self, stream):
        outer, self.current = self.current, stream
        yield
        self.current = outer

    def empty(self, size, *, dtype, device, pin_memory=False):
        memory = torch.full((size,), 0xEE, dtype=dtype)
        if pin_memory:
            self.pinned.append(memory.data_ptr())
            self.threads.add(threading.current_thread())
        if torch.device(device).type == "cpu":
            return memory
        self.note(f"allocate on {self.current.name}")
        return DeviceMemory(self, memory)


class Stream:
    def __init__(self, gpu, name):
        self.gpu, self.name, self.work, self.done = gpu, name, [], 0

    def record_event(self):
        self.gpu.note(f"record on {self.name}")
        return Event(self, len(self.work))

    def wait_event(self, event):
        self.gpu.note(f"{self.name} waits")
        event.finish()


class Event:
    def __init__(self, stream, position):
        self.stream, self.position, self.seen_by_host = stream, position, False

    def finish(self):
        while self.stream.done < self.position:
            self.stream.work[self.stream.done]()
            self.stream.done += 1

    def query(self):
        self.stream.gpu.threads.add(threading.current_thread())
        return self.seen_by_host

    def synchronize(self):
        self.stream.gpu.note("host waits")
        self.finish()
        self.seen_by_host = True


class DeviceMemory:
    def __init__(self, gpu, memory):
        self.gpu, self.memory = gpu, memory

    def copy_(self, host, non_blocking):
        assert non_blocking
        assert host.data_ptr() in self.gpu.pinned
        self.gpu.note(f"copy on {self.gpu.current.name}")
        self.gpu.current.work.append(lambda: self.memory.copy_(host))

    def record_stream(self, stream):
        self.gpu.note(f"used by {stream.name}")

    def __getattr__(self, name):
        return getattr(self.memory, name)
