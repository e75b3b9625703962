/* Gives a job the views of its ports. A port whose strides the kernel cannot follow gets a packed copy. */
#ifndef OPKILN_VIEWS_H
#define OPKILN_VIEWS_H

#include "gpu/job.h"

void ok_open_views(ok_job *job);

/* Copies back what was written to packed copies. */
void ok_close_views(ok_job *job);

#endif
