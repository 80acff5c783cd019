/* With no argument, a 512^3 bf16 product with 2 x 2 accumulators, as libraries have. With one, that many plain steps. */
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { N = 512 };
static unsigned short a[N][N], b[N / 2][N][2];
static float c[N][N];

static void product(void) {
  unsigned char config[64] = {1};
  for (int tile = 0; tile < 8; tile++) config[16 + 2 * tile] = 64, config[48 + tile] = 16;
  for (int i = 0; i < N * N; i++) {
    a[i / N][i % N] = 0x3E00 + rand() % 512;
    b[i / N / 2][i % N][i / N % 2] = 0xBE00 + rand() % 512;
  }
  __asm__ volatile("" ::"r"(config), "r"(a), "r"(b) : "memory");
  syscall(SYS_arch_prctl, 0x1023, 18);
  _tile_loadconfig(config);
  for (int m = 0; m < N; m += 32)
    for (int n = 0; n < N; n += 32) {
      _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
      for (int k = 0; k < N; k += 32) {
        _tile_loadd(4, &a[m][k], sizeof a[0]);
        _tile_loadd(6, &b[k / 2][n], sizeof b[0]);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, &b[k / 2][n + 16], sizeof b[0]);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, &a[m + 16][k], sizeof a[0]);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      }
      _tile_stored(0, &c[m][n], sizeof c[0]);
      _tile_stored(1, &c[m][n + 16], sizeof c[0]);
      _tile_stored(2, &c[m + 16][n], sizeof c[0]);
      _tile_stored(3, &c[m + 16][n + 16], sizeof c[0]);
    }
}

/* Arithmetic, with a system call every microsecond or so. */
static void plain(long steps) {
  unsigned long state = 1;
  for (long step = 0; step < steps; step++) {
    for (int i = 0; i < 1000; i++) state = (state ^ state >> 29) * 0xBF58476D1CE4E5B9;
    state += syscall(SYS_getppid);
  }
  printf("%lu\n", state);
}

int main(int count, char **arguments) {
  if (count > 1) plain(atol(arguments[1]));
  else product();
}
