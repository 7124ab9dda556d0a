/* The environment variables that a worker gets. */
#ifndef THAL_PYTHON_INTERPRETER_VARIABLES_H
#define THAL_PYTHON_INTERPRETER_VARIABLES_H

/* A copy of the server's, with the environment at `prefix` activated unless that is NULL.
 * It ends with NULL, and is NULL when memory is short. */
char **python_variables_create(const char *prefix);

/* Accepts NULL. */
void python_variables_destroy(char **variables);

#endif
