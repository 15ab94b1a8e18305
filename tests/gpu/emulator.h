// Lets a C++ compiler build CUDA source for the CPU. The blocks run one after another, and each
// thread of a block has a stack of its own, so that it can stop at __syncthreads.
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

#define MATH(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define TEST(name) template <class T> bool name(T x) { return __builtin_##name(x); }
MATH(sqrt) MATH(exp) MATH(expm1) MATH(log) MATH(log1p) MATH(log2) MATH(log10) MATH(sin) MATH(cos)
MATH(tan) MATH(sinh) MATH(cosh) MATH(tanh) MATH(floor) MATH(ceil) MATH(rint) MATH(trunc) MATH(fabs)
TEST(isnan) TEST(isinf) TEST(isfinite)
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }
inline float __int_as_float(int x) { float y; __builtin_memcpy(&y, &x, 4); return y; }

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

namespace emulator {
enum { FINE, WRONG_ARGUMENTS, THREADS_MISSED_A_BARRIER };
constexpr int MAX_THREADS = 256, STACK_BYTES = 1 << 16;
static char stacks[MAX_THREADS][STACK_BYTES];
static void *scheduler[5], *stopped[MAX_THREADS][5], **arguments;
static unsigned finished;
static void (*kernel)();

__attribute__((noinline)) static void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noinline)) static void pass(void** from, void** to) {
    if (!__builtin_setjmp(from)) jump(to);
}
static void stop() { pass(stopped[threadIdx.x], scheduler); }
static void thread() {
    for (;;) { stop(); kernel(); finished++; }
}
__attribute__((noinline)) static void create(char* stack) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack, context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, thread, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Braces evaluate their items from left to right.
struct Call { template <class F, class... A> Call(F f, A... args) { f(args...); } };

template <class... A>
int launch(void (*f)(A...), unsigned blocks, unsigned threads, void** args, int* sizes) {
    for (int size : (int[]){sizeof(A)..., 0}) if (size != *sizes++) return WRONG_ARGUMENTS;
    static void (*function)(A...);
    function = f, arguments = args, blockDim.x = threads;
    kernel = [] { void** next = arguments; Call{function, *(A*) *next++...}; };
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) create(stacks[threadIdx.x]);
    // A card promises no order. Going backward shows what relies on the natural one.
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (finished = 0; !finished;)
            for (unsigned i = 0; i < threads; i++) {
                threadIdx.x = blockIdx.x % 2 ? threads - 1 - i : i;
                pass(scheduler, stopped[threadIdx.x]);
            }
        if (finished < threads) return THREADS_MISSED_A_BARRIER;
    }
    return FINE;
}
}

#define __syncthreads emulator::stop
#define EXPORT(name) \
    extern "C" int launch_##name(unsigned blocks, unsigned threads, void** args, int* sizes) { \
        return emulator::launch(name, blocks, threads, args, sizes); \
    }
