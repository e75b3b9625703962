/* What a running kernel polls. It gives up the GIL if the call turns out to be long, and lets Python's signal
 * handlers run. One that raises, as that of Ctrl-C does, stops the call. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>

/* Each look at the signals may have to wait for the GIL. */
#define SECONDS_BETWEEN_LOOKS 0.1
/* A call that updates its inputs gets this long to finish, so that an optimiser's step is not cut in half. */
#define SECONDS_FOR_UPDATES 1.0

typedef struct {
    ok_interrupt base;
    const ok_op *op;
    pthread_t caller;
    PyThreadState *released; /* NULL while the caller holds the GIL */
    double next_look;        /* 0 before the first poll */
    atomic_bool has_raised;
} signal_watch;

static bool updates_inputs(const ok_op *op)
{
    for (int port = 0; port < op->input_count; port++)
        if (op->ports[port].partner != OK_NONE) return true;
    return false;
}

/* Python runs handlers on no other. Asking it would take the GIL, which ends a daemon thread at exit. */
static bool is_main_thread(void)
{
#ifdef __APPLE__
    return pthread_main_np();
#else
    return syscall(SYS_gettid) == getpid();
#endif
}

RARE static void look_at_signals(signal_watch *watch)
{
    PyEval_RestoreThread(watch->released);
    if (PyErr_CheckSignals() < 0) watch->has_raised = true;
    watch->released = PyEval_SaveThread();
}

static bool poll_signals(ok_interrupt *base)
{
    signal_watch *watch = (signal_watch *)base;
    if (watch->has_raised || !pthread_equal(pthread_self(), watch->caller)) return watch->has_raised;
    if (!watch->released) watch->released = PyEval_SaveThread();

    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    if (!watch->next_look) {
        watch->next_look = now + (updates_inputs(watch->op) ? SECONDS_FOR_UPDATES : SECONDS_BETWEEN_LOOKS);
    } else if (now >= watch->next_look) {
        watch->next_look = now + SECONDS_BETWEEN_LOOKS;
        if (is_main_thread()) look_at_signals(watch);
    }
    return watch->has_raised;
}

/* Follows a handler's exception, and keeps it. */
RARE static outcome explain_interrupt(const ok_op *op)
{
    if (!updates_inputs(op)) return FAILED;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *note = PyUnicode_FromFormat("%s was stopped midway, and may have partly updated its inputs", op->name);
    Py_XDECREF(PyObject_CallMethod(value, "add_note", "N", note));
    PyErr_Restore(type, value, traceback);
    return FAILED;
}
