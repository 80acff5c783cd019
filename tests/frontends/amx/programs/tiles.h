/* What the test programs share. Each is a table of cases, of which its first argument names one. */
#define _GNU_SOURCE
#include <immintrin.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition), exit(99)
/* GCC 12's intrinsics do not declare all the memory that they use. */
#define FENCE(pointer) __asm__ volatile("" ::"r"(pointer) : "memory")
#define CASE(name)                                         \
  static void name(void);                                  \
  __attribute__((constructor)) static void add_##name(void) { cases[case_count++] = (struct test){#name, name}; } \
  static void name(void)

static struct test { const char *name; void (*run)(void); } cases[64];
static int case_count;
static char **arguments;

static long ask_for_tiles(void) { return syscall(SYS_arch_prctl, 0x1023, 18); }

static void fill_configuration(unsigned char config[64], int rows) {
  memset(config, 0, 64);
  config[0] = 1;
  for (int tile = 0; tile < 3; tile++) config[16 + 2 * tile] = 64, config[48 + tile] = rows;
  FENCE(config);
}

static void configure(void) {
  unsigned char config[64];
  fill_configuration(config, 16);
  _tile_loadconfig(config);
}

static int is_configured(void) {
  unsigned char config[64];
  _tile_storeconfig(config);
  FENCE(config);
  return config[0];
}

/* Every byte of tmm1 becomes `value`. */
static void fill_tile(int value) {
  char row[64];
  memset(row, value, sizeof row);
  FENCE(row);
  _tile_loadd(1, row, 0);
}

static int tile_holds(int value) {
  char bytes[1024];
  _tile_stored(1, bytes, 64);
  FENCE(bytes);
  for (int i = 0; i < 1024; i++)
    if (bytes[i] != (char)value) return 0;
  return 1;
}

static int status_of(pid_t child) {
  int status;
  return waitpid(child, &status, 0) == child ? status : -1;
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
  sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, NULL);
}

static char *pages(int count, int protection) {
  return mmap(0, 4096 * count, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(int count, char **given) {
  arguments = given;
  for (int i = 0; i < case_count; i++)
    if (!strcmp(cases[i].name, given[1])) return cases[i].run(), 0;
  return 98;
}
