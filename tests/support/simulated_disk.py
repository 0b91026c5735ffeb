"""A disk that simulates power loss. It patches `os`, so the code under test is unchanged.

Only synced data is durable: a file's bytes as of its last fsync, and a directory's entries as of
its own. At every step the disk records each state that a power cut could leave. Each unsynced entry
is independently old or new, and unsynced bytes may be complete, lost, truncated or corrupted.
"""

import itertools
import os
import stat
from pathlib import Path
from unittest import mock

PATCHED_CALLS = ("fsync", "replace", "rename", "unlink", "mkdir")


class SimulatedDisk:
    def __init__(self, root):
        self.root = root
        self.step_count = 0
        # Each state maps a path to its bytes, or to None for a directory.
        self.states = {}
        # An open descriptor for each inode seen, so that its number is never used again.
        self._descriptors = {}
        self._durable = {}
        self._patches = [
            mock.patch.object(os, name, self._wrap_call(name, getattr(os, name)))
            for name in PATCHED_CALLS
        ]

    def __enter__(self):
        self._root = self._open_inode(self.root)
        self._durable = {
            self._open_inode(p): self._read_inode(self._open_inode(p)) for p in self.root.rglob("*")
        }
        self._durable[self._root] = self._read_inode(self._root)
        for patch in self._patches:
            patch.start()
        return self

    def __exit__(self, *_):
        for patch in self._patches:
            patch.stop()
        self.final_states = self._record_states()
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def _wrap_call(self, name, call):
        def wrapper(*arguments, **options):
            self.step_count += 1
            self._record_states()
            result = call(*arguments, **options)
            if name == "fsync" and (inode := os.fstat(arguments[0]).st_ino) in self._descriptors:
                self._durable[inode] = self._read_inode(inode)
            self._record_states()
            return result

        return wrapper

    def _open_inode(self, path, directory=None):
        inode = os.stat(path, dir_fd=directory).st_ino
        if inode not in self._descriptors:
            self._descriptors[inode] = os.open(path, os.O_RDONLY, dir_fd=directory)
        return inode

    def _read_inode(self, inode):
        descriptor = self._descriptors[inode]
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            return {
                entry.name: self._open_inode(entry.name, descriptor)
                for entry in os.scandir(descriptor)
            }
        return os.pread(descriptor, 1 << 24, 0)

    def _record_states(self):
        states = {
            frozenset(state.items()): state for state in self._enumerate_states(self._root, Path())
        }
        self.states |= states
        return list(states.values())

    def _enumerate_states(self, inode, path):
        current = self._read_inode(inode)
        if isinstance(current, bytes):
            if (durable := self._durable.get(inode, b"")) == current:
                return [{path: current}]
            half = len(current) // 2
            torn = {
                durable,
                current,
                current[:half],
                current[:half] + b"\xa5" * (len(current) - half),
            }
            return [{path: content} for content in sorted(torn)]
        durable = self._durable.get(inode, {})
        choices = [
            [
                outcome
                for target in {durable.get(name), current.get(name)}
                for outcome in (
                    [{}] if target is None else self._enumerate_states(target, path / name)
                )
            ]
            for name in sorted(durable.keys() | current.keys())
        ]
        return [
            {path: None} | {name: content for part in parts for name, content in part.items()}
            for parts in itertools.product(*choices)
        ]


def write_disk_state(state, directory):
    """Write the post-crash `state` into `directory`, and return `directory`."""
    for path, content in sorted(state.items()):
        if content is None:
            (directory / path).mkdir(parents=True)
        else:
            (directory / path).write_bytes(content)
    return directory
