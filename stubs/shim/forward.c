/* Forwards a C call to stub_driver.runtime, from any thread. */
#define _GNU_SOURCE
#include "shim.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The part of Python's stable ABI that is used here. */
#define PYTHON_FUNCTIONS(X)                                                      \
    X(int, Py_IsInitialized, void)                                               \
    X(void *, PyGILState_GetThisThreadState, void)                               \
    X(int, PyGILState_Ensure, void)                                              \
    X(void, PyGILState_Release, int)                                             \
    X(PyObject *, PyImport_ImportModule, const char *)                           \
    X(PyObject *, PyObject_CallMethod, PyObject *, const char *, const char *, ...) \
    X(PyObject *, PyObject_CallObject, PyObject *, PyObject *)                   \
    X(PyObject *, Py_VaBuildValue, const char *, va_list)                        \
    X(long long, PyLong_AsLongLong, PyObject *)                                  \
    X(void, Py_DecRef, PyObject *)                                               \
    X(int, PyErr_ExceptionMatches, PyObject *)                                   \
    X(void, PyErr_Clear, void)                                                   \
    X(void, PyErr_Fetch, PyObject **, PyObject **, PyObject **)                  \
    X(void, PyErr_Restore, PyObject *, PyObject *, PyObject *)                   \
    X(void, PyErr_WriteUnraisable, PyObject *)                                   \
    X(int, Py_AddPendingCall, int (*)(void *), void *)

#define DECLARE(returns, name, ...) static returns (*name)(__VA_ARGS__);
#define RESOLVE(returns, name, ...) name = dlsym(RTLD_DEFAULT, #name);
PYTHON_FUNCTIONS(DECLARE)
static PyObject **PyExc_Exception, **PyExc_ImportError;

/* Tells a client that this library is the stub. */
__attribute__((visibility("default"))) const bool nnapi_py_stub = true;

typedef struct { PyObject *type, *value, *traceback; } Error;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool reachable, embedded;

/* Python would kill a foreign thread that is inside it at exit. So Python sets `closed` first, and waits for
 * `inside` to reach 0. */
static struct { atomic_int closed, inside; } gate;

static void find_python(void) {
    const char *reason = shim_start_python(&embedded);
    if (reason) {
        fprintf(stderr, "nnapi-py stub: %s. Every call will fail. Try `nnapi stub exec -- COMMAND`.\n", reason);
        return;
    }
    PYTHON_FUNCTIONS(RESOLVE)
    PyExc_Exception = dlsym(RTLD_DEFAULT, "PyExc_Exception");
    PyExc_ImportError = dlsym(RTLD_DEFAULT, "PyExc_ImportError");
    reachable = true;
}

/* The client's own Python may be of another environment. It then borrows the packages that it lacks. */
static PyObject *import_runtime(void) {
    static const char borrow[] =
        "import json, runpy, subprocess\n"
        "lent = json.loads(subprocess.check_output([python, '-m', 'stub_driver.lending'], cwd='/'))\n"
        "runpy.run_path(lent['script'])['borrow'](lent)\n";
    PyObject *runtime = PyImport_ImportModule("stub_driver.runtime");
    if (runtime || !PyErr_ExceptionMatches(*PyExc_ImportError)) return runtime;
    PyErr_Clear();
    char python[PATH_MAX];
    shim_choose_interpreter(python);
    PyObject *builtins = PyImport_ImportModule("builtins");
    PyObject *done = builtins ? PyObject_CallMethod(builtins, "exec", "s{sy}", borrow, "python", python) : NULL;
    Py_DecRef(builtins);
    Py_DecRef(done);
    return done ? PyImport_ImportModule("stub_driver.runtime") : NULL;
}

static PyObject *look_up(const char *name) {
    PyObject *runtime = import_runtime();
    if (!runtime) return NULL;
    PyObject *function = PyObject_CallMethod(runtime, "look_up", "sisK", shim_backend, shim_feature_level, name,
                                             (unsigned long long)(uintptr_t)&gate);
    Py_DecRef(runtime);
    return function;
}

static int raise_again(void *saved) {
    Error *error = saved;
    PyErr_Restore(error->type, error->value, error->traceback);
    free(error);
    return -1;
}

/* KeyboardInterrupt and its kind are raised again in the Python caller, once this call has returned. */
static void handle_exception(bool has_python_caller) {
    Error *error = has_python_caller && !PyErr_ExceptionMatches(*PyExc_Exception) ? malloc(sizeof *error) : NULL;
    if (error) {
        PyErr_Fetch(&error->type, &error->value, &error->traceback);
        if (Py_AddPendingCall(raise_again, error) == 0) return;
        raise_again(error);
    }
    PyErr_WriteUnraisable(NULL);
}

int64_t shim_forward(PyObject **function, const char *name, int64_t failure, const char *format, ...) {
    pthread_once(&once, find_python);
    if (!reachable || !Py_IsInitialized()) return failure;
    bool foreign = !PyGILState_GetThisThreadState();
    int64_t code = failure;
    gate.inside += foreign;
    if (!foreign || !gate.closed) {
        int state = PyGILState_Ensure();
        Error callers; /* a destructor may call while its thread has an exception set */
        PyErr_Fetch(&callers.type, &callers.value, &callers.traceback);
        if (!*function) *function = look_up(name);

        va_list values;
        va_start(values, format);
        PyObject *arguments = *function ? Py_VaBuildValue(format, values) : NULL;
        va_end(values);
        PyObject *result = arguments ? PyObject_CallObject(*function, arguments) : NULL;
        if (result) code = PyLong_AsLongLong(result);
        else handle_exception(!foreign && !embedded);

        Py_DecRef(result);
        Py_DecRef(arguments);
        PyErr_Restore(callers.type, callers.value, callers.traceback);
        PyGILState_Release(state);
    }
    gate.inside -= foreign;
    return code;
}

/* Running Python under the loader's lock is a risk, taken only for a profile that has a fault on "load". */
__attribute__((constructor)) static void on_load(void) {
    static PyObject *function;
    static char text[1 << 16];
    const char *profile = getenv("NNAPI_STUB_PROFILE");
    FILE *file = profile ? fopen(profile, "r") : NULL;
    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    if (profile && strcasestr(file ? text : profile, "\"load\"")) shim_forward(&function, "load", 0, "()");
}
