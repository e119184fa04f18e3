"""A seccomp filter for what namespaces and resource limits leave open.

The kernel's limit on processes does not bind root, and its limit on memory is for each process.
So a program gets one process, and none of the kinds of memory that the limit does not count.
"""

import errno
import platform
import struct

from lighteval_batch.errors import InputError

# The kernel's name for each architecture, and its column below.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_REFUSED = {
    "clone": (56, 220),
    "clone3": (435, 435),
    "fork": (57, None),
    "vfork": (58, None),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "unshare": (272, 97),  # would let it mount a file system of any size
    "prctl": (157, 167),  # would let it outlive its parent
    "ptrace": (101, 117),  # would let it stop itself, and a pause has no limit
    "socket": (41, 198),  # some families ignore network namespaces
    "io_uring_setup": (425, 425),  # opens sockets, too
    "add_key": (248, 217),  # the session's keys are inherited
    "request_key": (249, 218),
    "keyctl": (250, 219),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE = 0, 4  # offsets in struct seccomp_data
_X32_CALLS = 0x40000000
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.EPERM)


def syscall_filter() -> bytes:
    """Classic BPF: an operation, the steps to skip if true and if false, and a value."""
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in _MACHINES:
        raise InputError(
            f"The sandbox for generated code needs Linux on {' or '.join(_MACHINES)}, and this "
            f"is {system} on {machine}. Run plan and merge on such a machine."
        )
    architecture, column = _MACHINES[machine]
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _REFUSE]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _REFUSE]
    for numbers in _REFUSED.values():
        if (number := numbers[column]) is not None:
            steps += [(_IF_EQUAL, 0, 1, number), _REFUSE]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, _ALLOW])
