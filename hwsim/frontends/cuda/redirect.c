/* An audit library for the dynamic loader (man 7 rtld-audit). It gives a program the stand-in runtime even if its RPATH
   names NVIDIA's, or if a script or nvcc -run has put that first in LD_LIBRARY_PATH. It uses no C library. */
#define _GNU_SOURCE
#include <link.h>

static char *stand_ins[][2] = {
    {"libcudart.so.12", FOLDER "/libcudart.so.12"},
    {"libcudart.so.13", FOLDER "/libcudart.so.13"},
};

static int are_equal(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

unsigned la_version(unsigned loaders) { return 1; }

char *la_objsearch(const char *name, uintptr_t *asker, unsigned stage) {
  /* Only the program itself has no name. A library such as PyTorch's keeps the runtime that it brings. */
  if (stage == LA_SER_ORIG && !((struct link_map *)*asker)->l_name[0])
    for (int i = 0; i < 2; i++)
      if (are_equal(name, stand_ins[i][0])) return stand_ins[i][1];
  return (char *)name;
}
