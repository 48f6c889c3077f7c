"""Builds exported projects against the test double of CANN, and runs their launches in the simulator."""

import math
import os
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from halo.backend_ascend.host import bytes_of
from halo.backend_ascend.printing.scalars import parameter_type
from halo.lang.arguments import evaluate
from halo.sim.driver import Launch, run_launches

DOUBLE = Path(__file__).parent / "double"


def build(project, *options, env=None):
    for command in (
        ["cmake", "-B", "build", "-DCMAKE_BUILD_TYPE=None", *options],
        ["cmake", "--build", "build"],
    ):
        environment = {
            **os.environ,
            "ASCEND_HOME_PATH": str(DOUBLE),
            "CXXFLAGS": "-Wall -Wextra",
            **(env or {}),
        }
        done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and "warning:" not in done.stderr, done.stdout + done.stderr


def run(command, kernel, sizes, env=None):
    """Returns the exit code, what was printed, and the entry and block count of each launch."""
    (requests, child_requests), (child_commands, commands) = os.pipe(), os.pipe()
    pipes = {"ACL_DOUBLE_REQUESTS": str(child_requests), "ACL_DOUBLE_COMMANDS": str(child_commands)}
    values = {size: sizes[size.name] for size in kernel._compiled.program.sizes}
    with tempfile.TemporaryFile("w+") as printed:
        child = subprocess.Popen(
            command,
            env={**os.environ, **pipes, **(env or {})},
            pass_fds=(child_requests, child_commands),
            stdout=printed,
            stderr=printed,
        )
        os.close(child_requests)
        os.close(child_commands)
        with child, open(requests, "rb") as reader, open(commands, "wb") as writer:
            launches = [_serve(line.decode().split(), kernel, values, reader, writer) for line in reader]
        printed.seek(0)
        return child.returncode, printed.read(), launches


def _serve(words, kernel, values, reader, writer):
    def command(kind, address=0, nbytes=0, data=b""):
        writer.write(struct.pack("3Q", kind, address, nbytes) + data)
        writer.flush()

    entry = next(each for each in kernel._compiled.entries if each.name == words[0])
    given = [[int(part) for part in word.split(":")] for word in words[2:]]
    memory, args = {}, []
    for buffer, (address, _, room) in zip(entry.buffers, given, strict=False):
        nbytes = evaluate(bytes_of(buffer).node, values)
        assert nbytes <= (math.inf if room < 0 else room), f"{buffer.name} is past the end of its allocation"
        assert all(
            address + nbytes <= start or start + each.size <= address for start, each in memory.items()
        )
        command(1, address, nbytes)
        args.append(np.frombuffer(reader.read(nbytes), np.uint8).copy())
        memory.update({address: args[-1]} if nbytes else {})
    for scalar, (bits, size, _) in zip(entry.scalars, given[len(entry.buffers) :], strict=True):
        args.append(np.frombuffer(bits.to_bytes(size, "little"), parameter_type(scalar))[0])
    run_launches(kernel.source, [Launch(entry.name, args, blocks=int(words[1]))], chip=kernel.chip)
    for address, array in memory.items():
        command(2, address, array.size, array.tobytes())
    command(0)
    return entry.name, int(words[1])


def compiled_program(folder, text, *options):
    (folder / "probe.cpp").write_text(text)
    subprocess.run(
        ["c++", "-std=c++11", "-Wall", "-Wextra", "-Werror", *options, "probe.cpp", "-o", "probe"],
        cwd=folder,
        check=True,
    )
    return lambda lines: (
        subprocess.run([folder / "probe"], input=lines, capture_output=True, text=True, check=True).stdout
    )
