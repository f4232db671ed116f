#include <errno.h>
#include <unistd.h>

enum { MAX_COPIES = 64 };

// A descriptor is here once for each of its owners but the last.
static int copies[MAX_COPIES];
static int count;

int counted_dup(int descriptor) {
  if (count == MAX_COPIES) {
    errno = EMFILE;
    return -1;
  }
  return copies[count++] = descriptor;
}

int counted_close(int descriptor) {
  for (int i = 0; i < count; i++) {
    if (copies[i] == descriptor) {
      copies[i] = copies[--count];
      return 0;
    }
  }
  return close(descriptor);
}
