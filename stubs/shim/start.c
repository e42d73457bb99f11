/* Starts Python inside a client that has none. */
#define _GNU_SOURCE
#include "shim.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <wchar.h>

#define PYTHON(name, returns, ...) ((returns (*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, #name))

/* The interpreter that the user named, or else the one whose site-packages hold this library. */
void shim_choose_interpreter(char *python) {
    const char *named = getenv("NNAPI_STUB_PYTHON");
    if (!named || !*named) named = shim_default_python;
    snprintf(python, PATH_MAX, "%s", *named ? named : "python3");

    Dl_info self;
    char path[PATH_MAX];
    if (*named || !dladdr(shim_backend, &self) || !realpath(self.dli_fname, path)) return;
    for (char *end = path + strlen(path); end-- > path;) {
        int minor;
        if (sscanf(end, "/lib/python3.%d", &minor) == 1 || sscanf(end, "/lib64/python3.%d", &minor) == 1) {
            snprintf(python, PATH_MAX, "%.*s/bin/python3.%d", (int)(end - path), path, minor);
            if (access(python, X_OK) != 0) snprintf(python, PATH_MAX, "python3.%d", minor);
            return;
        }
    }
}

/* Runs the interpreter to learn its full path and its libpython. This also proves that it starts: a failed
 * start inside this process would end the process. */
static bool ask_interpreter(char *python, char *library) {
    char command[4 * PATH_MAX + 256] = "exec '", *end = command + strlen(command);
    for (const char *c = python; *c; c++) end += *c == '\'' ? sprintf(end, "'\\''") : sprintf(end, "%c", *c);
    strcpy(end, "' -c 'import sys; del sys.path[:not sys.path[0]]; "
                "from stub_driver.libraries import describe_python; describe_python()' </dev/null");
    FILE *answer = popen(command, "r");
    if (!answer) return false;
    bool answered = fgets(python, PATH_MAX, answer) && fgets(library, PATH_MAX, answer);
    pclose(answer);
    python[strcspn(python, "\n")] = library[strcspn(library, "\n")] = '\0';
    return answered;
}

static const char *start(void) {
    static char python[PATH_MAX], library[PATH_MAX], reason[PATH_MAX + 256];
    shim_choose_interpreter(python);
    if (!ask_interpreter(python, library)) {
        snprintf(reason, sizeof reason, "%s does not start, or lacks nnapi-py or a shared libpython", python);
        return reason;
    }
    /* Extension modules such as numpy's find Python's symbols only if those are global. */
    if (!dlopen(library, RTLD_NOW | RTLD_GLOBAL)) return dlerror();

    /* The program name selects the virtual environment. */
    PYTHON(Py_SetProgramName, void, wchar_t *)(PYTHON(Py_DecodeLocale, wchar_t *, char *, size_t *)(python, NULL));
    PYTHON(Py_InitializeEx, void, int)(0);

    /* The first import of `signal` takes over Ctrl-C, which belongs to the client. */
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    PYTHON(PyImport_ImportModule, PyObject *, const char *)("signal");
    sigaction(SIGINT, &interrupt, NULL);

    PYTHON(PyEval_SaveThread, void *, void)();
    return NULL;
}

const char *shim_start_python(bool *started) {
    const char *reason = NULL;
    int lock = open("/proc/self", O_RDONLY | O_CLOEXEC); /* shared by all of the stub's libraries */
    flock(lock, LOCK_EX);
    int (*initialized)(void) = PYTHON(Py_IsInitialized, int, void);
    if (!initialized) {
        reason = start();
        *started = !reason;
    } else if (!initialized()) {
        reason = "this process has its own Python, which is not running";
    }
    flock(lock, LOCK_UN);
    close(lock);
    return reason;
}
