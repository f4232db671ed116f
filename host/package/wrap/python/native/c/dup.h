// WASI has no `dup`, with which libxml2 hands a file to whatever will close it. Counting the owners of one descriptor
// does as well, since the first owner only closes it.

#include <unistd.h>

int counted_dup(int descriptor);
int counted_close(int descriptor);

#define dup counted_dup
#define close counted_close
