import re
from pathlib import Path

import halo.sim
from halo.sim.profile import weigh_scalar_work


def weights(body, call):
    head = '\t.file 1 "/tmp/k/kernel.cpp"\n\t.file 2 "/usr/include" "stdint.h"\n\t.loc 1 3 0\n'
    text = weigh_scalar_work(head + body.replace("HOOK", f"{call} __sanitizer_cov_trace_pc"))
    assert "__sanitizer" not in text
    return [int(weight) for weight in re.findall(r"halo_work_(\d+)", text)]


def test_x86_blocks_are_weighed_by_their_arithmetic_alone():
    body = """
        HOOK@PLT
        subq $8, %rsp
        movl %edi, %eax
        xorl %ebx, %ebx
        leaq .LC0(%rip), %rsi
        imull %esi, %eax
        addl $1, %eax
        HOOK@PLT
        movl %eax, %edx
        HOOK@PLT
        divl %ecx
        .loc 2 9 0
        mulss %xmm0, %xmm1
    """
    assert weights(body, "call") == [5, 40]


def test_arm_blocks_weigh_the_same():
    body = """
        HOOK
        sub sp, sp, #16
        mov w1, w0
        add x2, x2, :lo12:.LC0
        mul w0, w0, w1
        add w0, w0, 1
        HOOK
        udiv w0, w0, w1
    """
    assert weights(body, "bl") == [5, 40]


def test_the_engine_defines_a_function_for_every_weight():
    text = (Path(halo.sim.__file__).parent / "runtime" / "timing" / "scalar_work.cpp").read_text()
    defined = {int(weight) for weight in re.findall(r"HALO_WORK\((\d+)\)", text)}
    counts = [*range(1, 600), 700, 1000, 1500, 2000, 5000]
    used = weights("".join("HOOK\n" + "addl $1, %eax\n" * count for count in counts), "call")
    assert set(used) == defined - {0}
