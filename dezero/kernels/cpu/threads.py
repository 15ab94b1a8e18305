"""Runs a kernel on all cores by borrowing the threads of NumPy's OpenBLAS.

A second pool, such as Numba's, would fight OpenBLAS's spinning threads for the cores and make a
step several times slower. Borrowed threads obey `OPENBLAS_NUM_THREADS` and survive `fork`. Where
NumPy uses another BLAS, kernels run on the calling thread.
"""

import types
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from dezero.kernels.cpu.jit import inner, jit
from dezero.kernels.pool import MAX_THREADS, thread_count
from dezero.kernels.pool import address as _pool

MIN_WORK = 1 << 16
"""The fewest elements that are worth a thread."""


def parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function(part, parts, *args)` into `run(work, *args)`, which runs every part.

    `work`, in elements, decides the number of parts. They must write to separate places, and
    must neither raise nor call BLAS.
    """
    # A copy of _entry that bears the kernel's name and file, so that Numba caches it under those.
    code = _entry.__code__.replace(co_filename=function.__code__.co_filename)
    entry = types.FunctionType(code, {"_launch": _launcher(inner(function)), "__name__": __name__})
    entry.__qualname__ = f"{function.__qualname__}_on_threads"
    compiled = jit(entry)

    def run(work: int, *args: Any) -> None:
        compiled(_pool, max(1, min(thread_count(), work // MIN_WORK, MAX_THREADS)), args)

    return run


@jit
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The start and stop of one part of `range(count)`."""
    return count * part // parts, count * (part + 1) // parts


_launch: Any = None


def _entry(pool: int, parts: int, args: tuple[Any, ...]) -> None:
    _launch(pool, parts, args)


def _launcher(kernel: Any) -> Any:
    """An intrinsic that puts one job per part on the stack and hands them to the pool."""

    @intrinsic
    def launch(typing: Any, pool: Any, parts: Any, args: Any) -> Any:
        signature = typing.resolve_function_type(numba.typeof(kernel), (parts, parts, *args), {})

        def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
            address, count, packed = values
            pointer, int32 = cgutils.voidptr_t, cgutils.int32_t
            job_type = ir.LiteralStructType([count.type, count.type, packed.type])

            name = builder.module.get_unique_name("run_job")
            run_job = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [pointer]), name)
            run_job.linkage = "internal"
            body = ir.IRBuilder(run_job.append_basic_block())
            job = body.load(body.bitcast(run_job.args[0], job_type.as_pointer()))
            *numbers, rest = cgutils.unpack_tuple(body, job, 3)
            compiled = kernel.get_compile_result(signature)
            context.add_linking_libs([compiled.library])
            arguments = [*numbers, *cgutils.unpack_tuple(body, rest, len(args))]
            context.call_internal_no_propagate(body, compiled.fndesc, signature, arguments)
            body.ret_void()

            jobs = builder.alloca(job_type, count)
            with cgutils.for_range(builder, count) as loop:
                job = cgutils.make_anonymous_struct(builder, [loop.index, count, packed], job_type)
                builder.store(job, builder.gep(jobs, [loop.index]))
            first = builder.bitcast(jobs, pointer)
            with builder.if_else(builder.icmp_signed("==", count, count.type(1))) as (one, many):
                with one:
                    builder.call(run_job, [first])
                with many:
                    pool_type = ir.FunctionType(int32, [int32, pointer, pointer, int32])
                    stride = int32(context.get_abi_sizeof(job_type))
                    builder.call(
                        builder.inttoptr(address, pool_type.as_pointer()),
                        [
                            builder.trunc(count, int32),
                            builder.bitcast(run_job, pointer),
                            first,
                            stride,
                        ],
                    )

        return numba.void(pool, parts, args), generate

    return launch
