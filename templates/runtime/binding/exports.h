/* What Python calls through cffi, which reads this file too: so it has no directives. */

/* `feature` is a name from `InstructionSet.features`. */
static int ok_cpu_supports(const char *feature);

/* Returns the library's table; or NULL, with the reason in `error`. A library is never unloaded.
 * Its weights are mapped from `folder`, unless that is empty. */
static const void *ok_open_library(const char *path, const char *folder, char *error, size_t error_size);
