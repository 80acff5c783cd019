/* Prints whether CPUID has AMX-TILE, AMX-FP16 and AMX-COMPLEX, as a thread with all signals blocked finds it. */
#include <cpuid.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void *print(void *unused) {
  unsigned a, b, c, d, tile;
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &tile) || !__get_cpuid_count(7, 1, &a, &b, &c, &d)) abort();
  printf("%d %d %d\n", tile >> 24 & 1, a >> 21 & 1, d >> 8 & 1);
  return NULL;
}

static void end_well(int number) { exit(0); }

int main(void) {
  pthread_t thread;
  signal(SIGSEGV, end_well);
  pthread_create(&thread, NULL, print, NULL);
  pthread_join(thread, NULL);
  return *(volatile int *)8;
}
