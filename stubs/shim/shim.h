/* The stub's C side. It holds no driver logic: each exported function forwards its arguments to Python.
 *
 * Python is reached through dlsym, so one build serves every Python version and needs no Python headers.
 */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct PyObject PyObject;

/* Defined in the file that build.py generates for each library. */
extern const char shim_backend[];
extern const int shim_feature_level;
extern const char shim_default_python[];

/* Calls the Python function for `name`, which is kept in `*function`. Arguments are as for Py_BuildValue.
 * Returns `failure` if Python can't be reached. */
int64_t shim_forward(PyObject **function, const char *name, int64_t failure, const char *format, ...);

/* Writes the path or name of the interpreter that has nnapi-py into `python`, which has PATH_MAX bytes. */
void shim_choose_interpreter(char *python);

/* Makes sure that Python runs in this process. Returns NULL, or why it can't. */
const char *shim_start_python(bool *started);
